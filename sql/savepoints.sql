-- Inserts are seen by their own transaction at once, and follow its savepoints.
SELECT bf_create_classic('savepoints', 'savepoints', bits => 20);
SET bloomredis.filter = 'savepoints';
CREATE VIEW marked AS
SELECT word
FROM unnest(ARRAY['outer', 'released', 'undone', 'claimed']) AS word
WHERE bf_exists(word);

BEGIN;
SELECT bf_insert('outer');
SAVEPOINT one;
SELECT bf_insert('released');
RELEASE SAVEPOINT one;
SAVEPOINT two;
SELECT bf_insert('undone');
SELECT bf_insert('outer');
SELECT bf_claim('claimed');
SELECT word FROM marked;
ROLLBACK TO SAVEPOINT two;
SELECT word FROM marked;
ROLLBACK;

-- Only the claim outlives the rollback.
SELECT word FROM marked;

BEGIN;
SELECT bf_insert('outer');
SELECT marks_waiting FROM bf_stats();
COMMIT;
SELECT marks_waiting FROM bf_stats();
SELECT word FROM marked;

DROP VIEW marked;
SELECT bf_drop('savepoints');
