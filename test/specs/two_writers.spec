# In a shared filter, the second writer of a value waits for the outcome of the first.
# A claim never waits, and is not undone.

setup
{
    SELECT bf_create_classic('two_writers', 'two_writers', bits => 20),
           bf_create_classic('same_keys', 'two_writers', bits => 20);
}
teardown
{
    DROP FOREIGN TABLE same_keys;
    DO $$ BEGIN PERFORM bf_drop('two_writers'); END $$;
}

session a
setup { BEGIN; SET LOCAL deadlock_timeout = '10min'; }
step a_insert { SELECT bf_insert('two_writers', 'x'); }
step a_y { SELECT bf_insert('two_writers', 'y'); }
step a_claim { SELECT bf_claim('two_writers', 'x'); }
step a_save { SAVEPOINT s; }
step a_undo { ROLLBACK TO s; }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
setup { BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL application_name = 'two_writers_b'; }
step b_exists { SELECT bf_exists('two_writers', 'x'); }
step b_insert { SELECT bf_insert('two_writers', 'x'); }
step b_same_keys { SELECT bf_insert('same_keys', 'x'); }
step b_y { SELECT bf_insert('two_writers', 'y'); }
step b_claim { SELECT bf_claim('two_writers', 'x'); }
step b_impatient { SET LOCAL deadlock_timeout = '10ms'; }
step b_commit { COMMIT; }

session c
step c_cancel {
    SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = 'two_writers_b';
}

# A look-up does not wait, and then sees the commit whatever its snapshot.
permutation a_insert b_exists a_commit b_exists b_commit
permutation a_insert a_rollback b_exists b_commit

# One winner, through whichever table.
permutation a_insert b_y b_insert a_commit b_commit
permutation a_insert b_same_keys a_commit b_commit
permutation a_insert b_insert a_rollback b_commit
permutation a_y a_save a_insert b_insert a_undo b_y a_commit b_commit

# A wait can be cancelled, and takes part in deadlock detection.
permutation a_insert b_insert(c_cancel) c_cancel b_commit a_commit
permutation a_insert b_impatient b_y a_y(b_insert) b_insert(*) b_commit a_commit

permutation a_claim b_claim a_rollback b_exists b_commit
