# Inserts are private until commit, so two open transactions may both be told "new".
# Of two claims, only the first is.

setup { SELECT bf_create_classic('two_writers', 'two_writers', bits => 20); }
teardown { DO $$ BEGIN PERFORM bf_drop('two_writers'); END $$; }

session a
setup { BEGIN; }
step a_insert { SELECT bf_insert('two_writers', 'x'); }
step a_claim { SELECT bf_claim('two_writers', 'x'); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
setup { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step b_exists { SELECT bf_exists('two_writers', 'x'); }
step b_insert { SELECT bf_insert('two_writers', 'x'); }
step b_claim { SELECT bf_claim('two_writers', 'x'); }
step b_commit { COMMIT; }

permutation a_insert b_exists a_commit b_exists b_commit
permutation a_insert a_rollback b_exists b_commit
permutation a_insert b_insert a_commit b_commit
permutation a_claim b_claim a_rollback b_exists b_commit
