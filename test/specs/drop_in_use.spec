# A filter is locked like a table: a drop waits for its users, and later users wait for the drop.

setup { SELECT bf_create_classic('in_use', 'in_use', bits => 20); }
teardown { DO $$ BEGIN PERFORM bf_drop(oid) FROM pg_class WHERE relname = 'in_use'; END $$; }

session loader
setup { BEGIN; }
step insert { SELECT bf_insert('in_use', 'x'); }
step commit { COMMIT; }

session owner
setup { BEGIN; }
step drop { DO $$ BEGIN PERFORM bf_drop('in_use'); END $$; }
step recreate { SELECT bf_create_classic('in_use', 'in_use', bits => 20); }
step exists { SELECT bf_exists('in_use', 'x'); }
step keep_drop { COMMIT; }
step undo_drop { ROLLBACK; }

permutation insert drop commit keep_drop recreate exists
permutation drop insert undo_drop commit exists
