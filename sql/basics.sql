-- The three calls, on the default filter and on a named one.
SELECT bf_exists('https://example.org/');
SELECT bf_insert('https://example.org/');
SELECT bf_insert('https://example.org/');
SELECT bf_exists('bf_default', 'https://example.org/');

SELECT bf_create_classic('basics', 'basics', blocks => 2, bits => 20);
SELECT bf_exists('basics', 'https://example.org/');
SELECT bf_claim('basics', 'claimed');
SELECT bf_claim('basics', 'claimed');
SELECT bf_insert('basics', 'claimed');

-- Text is its UTF-8 bytes.
SELECT bf_exists('basics', 'claimed'::bytea);
SELECT bf_insert('basics', '\x00ff'::bytea);
SELECT bf_exists('basics', '\x00ff'::bytea);
SELECT bf_exists('basics', '\x00ff'::text);

-- NULL is never seen and never stored.
SELECT bf_insert('basics', NULL::text);
SELECT bf_claim('basics', NULL::bytea);
SELECT bf_exists('basics', NULL::text);

-- Repeats within one statement are dropped too, and NULLs kept.
CREATE TABLE staging (url text);
INSERT INTO staging VALUES ('a'), ('b'), ('a'), (NULL), ('claimed'), (NULL);
SELECT url FROM staging WHERE NOT bf_exists('basics', url);
SELECT url FROM staging WHERE bf_insert('basics', url);
SELECT url FROM staging WHERE NOT bf_exists('basics', url);

-- A filter cannot list its values.
SELECT value FROM basics;

SELECT bf_drop('basics');
SELECT bf_exists('basics', 'a');
DROP TABLE staging;
