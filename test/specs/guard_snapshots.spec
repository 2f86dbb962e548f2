# Above READ COMMITTED, an exact guard fails where a unique index does, and with the same SQLSTATE.
# Each permutation comes twice: on the guarded table, and then on the indexed one.

setup {
    CREATE TABLE guarded (k int);
    CREATE TABLE indexed (k int UNIQUE);
    DO $$ BEGIN PERFORM bf_unique('guarded', 'k', exact => true, on_duplicate => 'error'); END $$;
    CREATE FUNCTION attempt(command text) RETURNS text LANGUAGE plpgsql AS $$
    DECLARE
        rows int;
    BEGIN
        EXECUTE format(command, current_setting('spec.target'));
        GET DIAGNOSTICS rows = ROW_COUNT;
        RETURN rows || ' rows';
    EXCEPTION WHEN OTHERS THEN
        RETURN SQLSTATE;
    END $$;
}
teardown { DROP TABLE guarded, indexed; DROP FUNCTION attempt; }

session a
step a_guarded { SET spec.target = guarded; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_indexed { SET spec.target = indexed; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_read { SELECT attempt('SELECT FROM %I WHERE k = 1'); }
step a_insert { SELECT attempt('INSERT INTO %I VALUES (1)'); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_guarded { SET spec.target = guarded; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_indexed { SET spec.target = indexed; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_repeatable { SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; }
step b_read { SELECT attempt('SELECT FROM %I WHERE k = 1'); }
step b_insert { SELECT attempt('INSERT INTO %I VALUES (1)'); }
step b_ignore { SELECT attempt('INSERT INTO %I VALUES (1) ON CONFLICT DO NOTHING'); }
teardown { ROLLBACK; }

# Both have looked for the key: 40001, whether or not the second has to wait.
permutation a_guarded b_guarded a_read b_read a_insert b_insert a_commit
permutation a_indexed b_indexed a_read b_read a_insert b_insert a_commit
permutation a_guarded b_guarded a_read b_read a_insert a_commit b_insert
permutation a_indexed b_indexed a_read b_read a_insert a_commit b_insert

# The second has not looked: 23505.
permutation a_guarded b_guarded a_read a_insert b_insert a_commit
permutation a_indexed b_indexed a_read a_insert b_insert a_commit

# REPEATABLE READ keeps no record of what was read: 23505.
permutation a_guarded b_guarded b_repeatable b_read a_insert b_insert a_commit
permutation a_indexed b_indexed b_repeatable b_read a_insert b_insert a_commit

# A row does not give way to one that it cannot see: 40001, unless that one is rolled back.
permutation a_guarded b_guarded a_insert b_ignore a_commit
permutation a_indexed b_indexed a_insert b_ignore a_commit
permutation a_guarded b_guarded b_repeatable a_insert b_ignore a_commit
permutation a_indexed b_indexed b_repeatable a_insert b_ignore a_commit
permutation a_guarded b_guarded a_insert b_ignore a_rollback
permutation a_indexed b_indexed a_insert b_ignore a_rollback

# It does give way to one that it can see.
permutation a_guarded a_insert a_commit b_guarded b_ignore
permutation a_indexed a_insert a_commit b_indexed b_ignore
