--
-- PostgreSQL database dump
--


-- Dumped from database version 15.20 (Debian 15.20-0+deb12u1)
-- Dumped by pg_dump version 15.20 (Debian 15.20-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: bloomredis; Type: EXTENSION; Schema: -; Owner: -
--

CREATE EXTENSION IF NOT EXISTS bloomredis WITH SCHEMA public;


--
-- Name: EXTENSION bloomredis; Type: COMMENT; Schema: -; Owner: -
--

COMMENT ON EXTENSION bloomredis IS 'Bloom filters in Redis, for deduplication in SQL';


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: exact; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.exact (
    url text
);


--
-- Name: exact_seen; Type: FOREIGN TABLE; Schema: public; Owner: -
--

CREATE FOREIGN TABLE public.exact_seen (
    value text
)
SERVER bf_server
OPTIONS (
    capacity '100',
    counting 'false',
    error_rate '1e-09',
    growth 'true',
    hash_key '7f1751cb4508a7a4270ac42e32fdd719',
    key 'bf:postgres:public.exact_seen',
    layout 'sized',
    owned 'true',
    storage 'exact_seen_storage'
);


--
-- Name: exact_seen_storage; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.exact_seen_storage (
    writer bigint NOT NULL,
    kind "char" NOT NULL,
    data bytea NOT NULL,
    CONSTRAINT bf_storage CHECK (public.bf_storage_loading(tableoid))
);
ALTER TABLE ONLY public.exact_seen_storage ALTER COLUMN data SET STATISTICS 0;
ALTER TABLE ONLY public.exact_seen_storage ALTER COLUMN data SET STORAGE PLAIN;


--
-- Name: TABLE exact_seen_storage; Type: COMMENT; Schema: public; Owner: -
--

COMMENT ON TABLE public.exact_seen_storage IS 'the contents of an owned bloomredis filter';


--
-- Name: loaded; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.loaded (
    url text
);


--
-- Name: owned; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.owned (
    url text
);


--
-- Name: owned_seen; Type: FOREIGN TABLE; Schema: public; Owner: -
--

CREATE FOREIGN TABLE public.owned_seen (
    value text
)
SERVER bf_server
OPTIONS (
    capacity '100',
    counting 'false',
    error_rate '1e-09',
    growth 'true',
    hash_key '2b8260f63abd11c18a23cc74afee1072',
    key 'bf:postgres:public.owned_seen',
    layout 'sized',
    owned 'true',
    storage 'owned_seen_storage'
);


--
-- Name: owned_seen_freed; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.owned_seen_freed (
    digest uuid NOT NULL,
    change smallint NOT NULL
);


--
-- Name: TABLE owned_seen_freed; Type: COMMENT; Schema: public; Owner: -
--

COMMENT ON TABLE public.owned_seen_freed IS 'the keys that are free again in a table that bloomredis guards';


--
-- Name: owned_seen_storage; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.owned_seen_storage (
    writer bigint NOT NULL,
    kind "char" NOT NULL,
    data bytea NOT NULL,
    CONSTRAINT bf_storage CHECK (public.bf_storage_loading(tableoid))
);
ALTER TABLE ONLY public.owned_seen_storage ALTER COLUMN data SET STATISTICS 0;
ALTER TABLE ONLY public.owned_seen_storage ALTER COLUMN data SET STORAGE PLAIN;


--
-- Name: TABLE owned_seen_storage; Type: COMMENT; Schema: public; Owner: -
--

COMMENT ON TABLE public.owned_seen_storage IS 'the contents of an owned bloomredis filter';


--
-- Name: remembering; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.remembering (
    url text
);


--
-- Name: remembering_seen; Type: FOREIGN TABLE; Schema: public; Owner: -
--

CREATE FOREIGN TABLE public.remembering_seen (
    value text
)
SERVER bf_server
OPTIONS (
    capacity '100',
    counting 'false',
    error_rate '1e-09',
    growth 'true',
    hash_key '1ae5f953fcde7a66a6cb2391b27eca54',
    key 'bf:postgres:public.remembering_seen',
    layout 'sized',
    owned 'true',
    storage 'remembering_seen_storage'
);


--
-- Name: remembering_seen_storage; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.remembering_seen_storage (
    writer bigint NOT NULL,
    kind "char" NOT NULL,
    data bytea NOT NULL,
    CONSTRAINT bf_storage CHECK (public.bf_storage_loading(tableoid))
);
ALTER TABLE ONLY public.remembering_seen_storage ALTER COLUMN data SET STATISTICS 0;
ALTER TABLE ONLY public.remembering_seen_storage ALTER COLUMN data SET STORAGE PLAIN;


--
-- Name: TABLE remembering_seen_storage; Type: COMMENT; Schema: public; Owner: -
--

COMMENT ON TABLE public.remembering_seen_storage IS 'the contents of an owned bloomredis filter';


--
-- Name: seen; Type: FOREIGN TABLE; Schema: public; Owner: -
--

CREATE FOREIGN TABLE public.seen (
    value text
)
SERVER bf_server
OPTIONS (
    capacity '100',
    counting 'false',
    error_rate '1e-09',
    generation 'a3417e29e192ba1b',
    growth 'true',
    hash_key '0fd018d17d93610fcbcaa702990a148d',
    key 'seen',
    layout 'sized',
    on_error 'raise',
    registered '7725707649843130899/5/16600/-1975421895/6483327674926375637/0/0'
);


--
-- Name: shared; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.shared (
    url text
);


--
-- Name: shared_seen; Type: FOREIGN TABLE; Schema: public; Owner: -
--

CREATE FOREIGN TABLE public.shared_seen (
    value text
)
SERVER bf_server
OPTIONS (
    capacity '100',
    counting 'false',
    error_rate '1e-09',
    generation '54dfc929e192ba1b',
    growth 'true',
    hash_key '0fd018d17d93610fcbcaa702990a148d',
    key 'bf:postgres:public.shared_seen',
    layout 'sized',
    on_error 'raise',
    registered '7725707649843130899/5/16551/1337177416/6483327674926375637/0/0'
);


--
-- Name: shared_seen_freed; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.shared_seen_freed (
    digest uuid NOT NULL,
    change smallint NOT NULL
);


--
-- Name: TABLE shared_seen_freed; Type: COMMENT; Schema: public; Owner: -
--

COMMENT ON TABLE public.shared_seen_freed IS 'the keys that are free again in a table that bloomredis guards';


--
-- Data for Name: exact; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.exact (url) FROM stdin;
4
5
6
7
8
9
10
11
12
13
14
15
16
17
18
19
20
21
22
23
24
25
26
27
28
29
30
31
32
33
34
35
36
37
38
39
40
\.


--
-- Data for Name: exact_seen_storage; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.exact_seen_storage (writer, kind, data) FROM stdin;
0	h	\\x02010198e4248f7cb6a78000000000000000643e112e0be826d695000000000000000000000000000000000000000000000000a4a70845cb51177f19d7fd322ec40a2766f13e6b00044b90
732	j	\\x02a4a70845cb51177f000a20000000010000000200000ed700000000000000000000000000000000f80892ef7628f8202fdc26af864ff9b011b3b6018184ca6b4c470e0c77557fbfab31d9bd8fe945e31b7ec21707a0017162f8b90e06a067c3928efece43f12a05b282bcf2b799aeb032eb2227bbae301f632579e2d7b35e88f3945320a87c6458a860a47d8945e9eba7e1af6076884668edb71335c336074167bd23b32463018dc0ba7b20fd960680b39f5de0ac21d0121f913a115d611d12c17ba339d37f0356fc8a40e8b5af945e02e558e8b9c5e55488bf0911c13046611024d8665fc7e43dbe967f371d2fa2e103eba8fd85e8e495ea49cc7d074d7a6a07b3e51657597df1f05ff0797d9287ba0739c6f1f417c8d9626ec48124b0f265804a91ea1631fee7025dfef1cfb83666fc21634343a74bbade4b08fd1a774f9f89e74977b93c13ec1fff2617471926633ff1f45ca5df1ca255e81f0f82616a6d40db0b953cb8ff8f99674434df603d9adb219e4a416b100e65e8d6fc3cce3be7e7bd0e8e6b26b5890e852ac62cb4d83599e515fc05f09548dbbe8c3e916d620696fd4e6d8eb33ec256ea262471acabdb1aa0a867b3fa9300b620f9570e6cbf0e1ca624646d8fa100ccb13ee8e85bceac0218baa684bd75da49b486381d8092a0265395c034fd6075569c6ce00bbb335b84216ab67faf4e691aa106b5d73f2ee4ce22b69fe65c5af4945e8040bd8ecf4b78979af6b98f610f44e24a0248ba4df0ca6483fd5375549fd2f2c6834b1708495d04eda86bdee90984d0092461deba80a230754fcf0974ac7a1d621548e9ce1f25a397f29b7c54909969e2fc6f137d952860865986009f1efdbe0f4a3630f679798de761148dce1b59776f7e325fbdac391ce8d8112c93e8c793cef600c9b38123dc6c836695e450391a03323fb98740011481b0b619e3ab21b67f7923b19f30
\.


--
-- Data for Name: loaded; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.loaded (url) FROM stdin;
1
2
3
4
5
6
7
8
9
10
11
12
13
14
15
16
17
18
19
20
21
22
23
24
25
26
27
28
29
30
31
32
33
34
35
36
37
38
39
40
\.


--
-- Data for Name: owned; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.owned (url) FROM stdin;
4
5
6
7
8
9
10
11
12
13
14
15
16
17
18
19
20
21
22
23
24
25
26
27
28
29
30
31
32
33
34
35
36
37
38
39
40
\.


--
-- Data for Name: owned_seen_freed; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.owned_seen_freed (digest, change) FROM stdin;
6b86b273-ff34-fce1-9d6b-804eff5a3f57	-1
d4735e3a-265e-16ee-e03f-59718b9b5d03	-1
4e074085-62be-db8b-60ce-05c1decfe3ad	-1
\.


--
-- Data for Name: owned_seen_storage; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.owned_seen_storage (writer, kind, data) FROM stdin;
0	h	\\x020101305594d6b93e0a9200000000000000643e112e0be826d695000000000000000000000000000000000000000000000000c111bd3af660822b7210eeaf74cc238a7767a0141fb438c9
726	j	\\x02c111bd3af660822b000a20000000010000000200000ed700000000000000000000000000000000bbb578662645adb5350091e24815ea31774fde57ce2c28e351f6ce91c62d86a3d57e43309d3cd6cb4250a05f9bc3d51a7f5bfd42c57c0aa4a677d3ad6a9b0dc8246741c0930b4eda955083d0e2cba567b97dcda57be47b0b911a21aa466084d61442d760366d4f731b4347ec399338fa239c26d968b5c1a02d0d51b30220fa0fab77fc94c5f68e6c2e68387a4dc4d70959521c799654e9f55bee79768f0429aacfa4e4151f58e8fbc8b97cff2913d26665a46f6b2c67ed48c2cf74650d8ec89c38e2cf5f942197de36262c90a2e0c2130835567cb69a3ee0664dea730fd985e8391b5d5bc7e151655406c3d7f7b4905d8c7af440bac5d993771f456abc2553c84310cf2fc708aedd6f9e378278648709c48e369b685a54e4b6331ba9dd941eb149a980408a02ad3ad1f09386386fdee224db5c64d089efb5c2fd9e781987812e99eaaec8305c0ee03ea25502dedb6ab68eaf919bd927d35b5084757830d034bbb5adb85f8ca63545084c5958ed9aa366b8b09403e5bd6d13deb52a1161cf401bd2458bb8c1a288431fed5297f7eabb809231fda79477e689aaeefe97599af65d6750938e67d7b320dd3d73ea12d9a6da99fca4ab03260d9c775f1cd253a2792ea975d2b3b7b981266822117ca35fc3ce1ffa4f003235cc3e0d24b55c4e21a7ae6aeba7b321304a96595a11a2d3258c8305230e7c6788b220bc3e52f7c7e7583ad350061f648335ceef551ad64cd9366a2e34a8f3163f76d96650ab6f7568cbeebd8b5a0785f00e6df339e3a065a3eb1cbbe4f4ee46a3ddce2483152c0a684e8a93fd736761a3cb625339239575173d590fb50f691b88f6775d79841bcfacdd397d7fd859e0519488f803cbf65d9426e2b9eeecb300fa630248f3897b2f3fb0dfcba4048f77d6a085
\.


--
-- Data for Name: remembering; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.remembering (url) FROM stdin;
4
5
6
7
8
9
10
11
12
13
14
15
16
17
18
19
20
21
22
23
24
25
26
27
28
29
30
31
32
33
34
35
36
37
38
39
40
\.


--
-- Data for Name: remembering_seen_storage; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.remembering_seen_storage (writer, kind, data) FROM stdin;
0	h	\\x020101ed55035f7b48e66900000000000000643e112e0be826d695000000000000000000000000000000000000000000000000667adefc53f9e51a54ca7eb29123cba66f4ad0de57071cd1
730	j	\\x02667adefc53f9e51a000a20000000010000000200000ed700000000000000000000000000000000d0c96f76d6b43ae3940ed103c3f2a0c74e2c8927a249094039a059f9e1f71c3208cc45adfdd1ef7f084f09f51dcbcd892bb380143e069864a30647c8028497b5f14891b7a6e7df7177e4d48c01adfe7d5ab65a292e6afd0fdeeb1f54f1ab804b89b03cfcd4c91dc40b67722fdfea7afb3aae4b1eb08d3da67a1bc4d144e7929f51c8661b4eff5ec21ce467155e78553e0346585850bec521336ee96c766281d45b150c601632405b98fbdb4e82c7398b181a768e64cb8b012b8aae0dafd5dc3a48b4d657cb976f32148ba196d14975c71ab73b1e3848c43dad3350796a82f324828582af9b130085a1149b1fd54b94dcb8bb9f8b0149b2766269e8ffffff97bcd789fc5bdb74b7863128c4bac9424dc7139fda6236fd5fa5e25c277d42fd524302ef5f32b16c637a9f83f872344e9d9a99ad9ef4d2c3b81ef560a6de785c29b988e3c45af0c0de472cc48428932aea3b47787ea01820ac2caab567a3851fdf1254f856bd86c02495a68d980116c6b11ef88ffc105ee1e51a4e468023d4413061cb0919e15f8c683e267e186e873c3d72b8304f372a4b82dedc597bb8f63b4437e931eda348191e0ba6273cb7c57f2428042a4d4c52c2671e4612b8effdc9ef52349d822756fe8b6938a9922f6ba057e2bbff0d8134fd111fda23174682dc8b4aa84b1305577ee2d8dd25ab487ab55becbde20e79d11c445a7e5c831d11a0243a1d699db10e4feea6aa4a6ce68815fa4b1fb66399ae24f2fbceae8e37a53904ebb7c1081a0ac3a9b1ab2abfc7ef050b2ff732228a9919a73ea3f946866ad361ff92e9ebb8346a4201c1e7a22d6be85be6fbc26d6a08dc382101043c31b81396e0220c091a013f1756f6cfd267232513d952e0d4dadb6553413610864bc17dc932022718846f5317c7
\.


--
-- Data for Name: shared; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.shared (url) FROM stdin;
4
5
6
7
8
9
10
11
12
13
14
15
16
17
18
19
20
21
22
23
24
25
26
27
28
29
30
31
32
33
34
35
36
37
38
39
40
\.


--
-- Data for Name: shared_seen_freed; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.shared_seen_freed (digest, change) FROM stdin;
6b86b273-ff34-fce1-9d6b-804eff5a3f57	-1
d4735e3a-265e-16ee-e03f-59718b9b5d03	-1
4e074085-62be-db8b-60ce-05c1decfe3ad	-1
\.


--
-- Name: exact_seen_storage_writer_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX exact_seen_storage_writer_idx ON public.exact_seen_storage USING btree (writer);


--
-- Name: exact_url_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX exact_url_idx ON public.exact USING btree (url);


--
-- Name: owned_seen_freed_digest_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX owned_seen_freed_digest_idx ON public.owned_seen_freed USING btree (digest);


--
-- Name: owned_seen_storage_writer_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX owned_seen_storage_writer_idx ON public.owned_seen_storage USING btree (writer);


--
-- Name: remembering_seen_storage_writer_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX remembering_seen_storage_writer_idx ON public.remembering_seen_storage USING btree (writer);


--
-- Name: shared_seen_freed_digest_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX shared_seen_freed_digest_idx ON public.shared_seen_freed USING btree (digest);


--
-- Name: owned_seen_freed bf_freed; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER bf_freed BEFORE INSERT OR DELETE OR UPDATE OR TRUNCATE ON public.owned_seen_freed FOR EACH STATEMENT EXECUTE FUNCTION public.bf_freed_changed();

ALTER TABLE public.owned_seen_freed ENABLE ALWAYS TRIGGER bf_freed;


--
-- Name: shared_seen_freed bf_freed; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER bf_freed BEFORE INSERT OR DELETE OR UPDATE OR TRUNCATE ON public.shared_seen_freed FOR EACH STATEMENT EXECUTE FUNCTION public.bf_freed_changed();

ALTER TABLE public.shared_seen_freed ENABLE ALWAYS TRIGGER bf_freed;


--
-- Name: exact_seen_storage bf_storage; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER bf_storage BEFORE DELETE OR UPDATE OR TRUNCATE ON public.exact_seen_storage FOR EACH STATEMENT EXECUTE FUNCTION public.bf_storage_guard();

ALTER TABLE public.exact_seen_storage ENABLE ALWAYS TRIGGER bf_storage;


--
-- Name: owned_seen_storage bf_storage; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER bf_storage BEFORE DELETE OR UPDATE OR TRUNCATE ON public.owned_seen_storage FOR EACH STATEMENT EXECUTE FUNCTION public.bf_storage_guard();

ALTER TABLE public.owned_seen_storage ENABLE ALWAYS TRIGGER bf_storage;


--
-- Name: remembering_seen_storage bf_storage; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER bf_storage BEFORE DELETE OR UPDATE OR TRUNCATE ON public.remembering_seen_storage FOR EACH STATEMENT EXECUTE FUNCTION public.bf_storage_guard();

ALTER TABLE public.remembering_seen_storage ENABLE ALWAYS TRIGGER bf_storage;


--
-- Name: exact_seen_storage bf_storage_no_parent; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER bf_storage_no_parent AFTER UPDATE ON public.exact_seen_storage REFERENCING OLD TABLE AS old_rows FOR EACH ROW EXECUTE FUNCTION public.bf_storage_guard();


--
-- Name: owned_seen_storage bf_storage_no_parent; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER bf_storage_no_parent AFTER UPDATE ON public.owned_seen_storage REFERENCING OLD TABLE AS old_rows FOR EACH ROW EXECUTE FUNCTION public.bf_storage_guard();


--
-- Name: remembering_seen_storage bf_storage_no_parent; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER bf_storage_no_parent AFTER UPDATE ON public.remembering_seen_storage REFERENCING OLD TABLE AS old_rows FOR EACH ROW EXECUTE FUNCTION public.bf_storage_guard();


--
-- Name: exact_seen_storage bf_storage_replica; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER bf_storage_replica BEFORE INSERT OR DELETE ON public.exact_seen_storage FOR EACH ROW EXECUTE FUNCTION public.bf_storage_guard();

ALTER TABLE public.exact_seen_storage ENABLE REPLICA TRIGGER bf_storage_replica;


--
-- Name: owned_seen_storage bf_storage_replica; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER bf_storage_replica BEFORE INSERT OR DELETE ON public.owned_seen_storage FOR EACH ROW EXECUTE FUNCTION public.bf_storage_guard();

ALTER TABLE public.owned_seen_storage ENABLE REPLICA TRIGGER bf_storage_replica;


--
-- Name: remembering_seen_storage bf_storage_replica; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER bf_storage_replica BEFORE INSERT OR DELETE ON public.remembering_seen_storage FOR EACH ROW EXECUTE FUNCTION public.bf_storage_guard();

ALTER TABLE public.remembering_seen_storage ENABLE REPLICA TRIGGER bf_storage_replica;


--
-- Name: exact zz_exact_seen_check; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_exact_seen_check BEFORE INSERT ON public.exact FOR EACH ROW WHEN (('public.exact_seen'::regclass IS NOT NULL)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.exact ENABLE ALWAYS TRIGGER zz_exact_seen_check;


--
-- Name: exact zz_exact_seen_delete; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_exact_seen_delete AFTER DELETE ON public.exact FOR EACH ROW WHEN (public.bf_unique_deleted('public.exact_seen'::regclass, old.tableoid, old.ctid)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.exact ENABLE ALWAYS TRIGGER zz_exact_seen_delete;


--
-- Name: exact zz_exact_seen_insert; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_exact_seen_insert AFTER INSERT ON public.exact FOR EACH ROW WHEN (public.bf_unique_inserted('public.exact_seen'::regclass, new.tableoid, new.ctid)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.exact ENABLE ALWAYS TRIGGER zz_exact_seen_insert;


--
-- Name: exact zz_exact_seen_truncate; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_exact_seen_truncate BEFORE TRUNCATE ON public.exact FOR EACH STATEMENT WHEN (('public.exact_seen'::regclass IS NOT NULL)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.exact ENABLE ALWAYS TRIGGER zz_exact_seen_truncate;


--
-- Name: exact zz_exact_seen_update; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_exact_seen_update AFTER UPDATE ON public.exact FOR EACH ROW WHEN ((public.bf_unique_updated('public.exact_seen'::regclass, old.tableoid, old.ctid, new.tableoid, new.ctid) AND public.bf_guard_definition('skip, exact, moves'::text, NULL::regclass, NULL::regclass, new.url))) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.exact ENABLE ALWAYS TRIGGER zz_exact_seen_update;


--
-- Name: owned zz_owned_seen_check; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_owned_seen_check BEFORE INSERT ON public.owned FOR EACH ROW WHEN (('public.owned_seen'::regclass IS NOT NULL)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.owned ENABLE ALWAYS TRIGGER zz_owned_seen_check;


--
-- Name: owned zz_owned_seen_delete; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_owned_seen_delete AFTER DELETE ON public.owned FOR EACH ROW WHEN (public.bf_unique_deleted('public.owned_seen'::regclass, old.tableoid, old.ctid)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.owned ENABLE ALWAYS TRIGGER zz_owned_seen_delete;


--
-- Name: owned zz_owned_seen_insert; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_owned_seen_insert AFTER INSERT ON public.owned FOR EACH ROW WHEN (public.bf_unique_inserted('public.owned_seen'::regclass, new.tableoid, new.ctid)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.owned ENABLE ALWAYS TRIGGER zz_owned_seen_insert;


--
-- Name: owned zz_owned_seen_truncate; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_owned_seen_truncate BEFORE TRUNCATE ON public.owned FOR EACH STATEMENT WHEN (('public.owned_seen'::regclass IS NOT NULL)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.owned ENABLE ALWAYS TRIGGER zz_owned_seen_truncate;


--
-- Name: owned zz_owned_seen_update; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_owned_seen_update AFTER UPDATE ON public.owned FOR EACH ROW WHEN ((public.bf_unique_updated('public.owned_seen'::regclass, old.tableoid, old.ctid, new.tableoid, new.ctid) AND public.bf_guard_definition('skip, moves'::text, NULL::regclass, 'public.owned_seen_freed'::regclass, new.url))) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.owned ENABLE ALWAYS TRIGGER zz_owned_seen_update;


--
-- Name: remembering zz_remembering_seen_check; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_remembering_seen_check BEFORE INSERT ON public.remembering FOR EACH ROW WHEN (('public.remembering_seen'::regclass IS NOT NULL)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.remembering ENABLE ALWAYS TRIGGER zz_remembering_seen_check;


--
-- Name: remembering zz_remembering_seen_delete; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_remembering_seen_delete AFTER DELETE ON public.remembering FOR EACH ROW WHEN (public.bf_unique_deleted('public.remembering_seen'::regclass, old.tableoid, old.ctid)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.remembering ENABLE ALWAYS TRIGGER zz_remembering_seen_delete;


--
-- Name: remembering zz_remembering_seen_insert; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_remembering_seen_insert AFTER INSERT ON public.remembering FOR EACH ROW WHEN (public.bf_unique_inserted('public.remembering_seen'::regclass, new.tableoid, new.ctid)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.remembering ENABLE ALWAYS TRIGGER zz_remembering_seen_insert;


--
-- Name: remembering zz_remembering_seen_truncate; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_remembering_seen_truncate BEFORE TRUNCATE ON public.remembering FOR EACH STATEMENT WHEN (('public.remembering_seen'::regclass IS NOT NULL)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.remembering ENABLE ALWAYS TRIGGER zz_remembering_seen_truncate;


--
-- Name: remembering zz_remembering_seen_update; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_remembering_seen_update AFTER UPDATE ON public.remembering FOR EACH ROW WHEN ((public.bf_unique_updated('public.remembering_seen'::regclass, old.tableoid, old.ctid, new.tableoid, new.ctid) AND public.bf_guard_definition('skip, moves, remember_deleted'::text, NULL::regclass, NULL::regclass, new.url))) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.remembering ENABLE ALWAYS TRIGGER zz_remembering_seen_update;


--
-- Name: shared zz_shared_seen; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_shared_seen BEFORE INSERT ON public.shared FOR EACH ROW WHEN (('public.shared_seen'::regclass IS NOT NULL)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.shared ENABLE ALWAYS TRIGGER zz_shared_seen;


--
-- Name: shared zz_shared_seen_delete; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_shared_seen_delete AFTER DELETE ON public.shared FOR EACH ROW WHEN (public.bf_unique_deleted('public.shared_seen'::regclass, old.tableoid, old.ctid)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.shared ENABLE ALWAYS TRIGGER zz_shared_seen_delete;


--
-- Name: shared zz_shared_seen_insert; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_shared_seen_insert AFTER INSERT ON public.shared FOR EACH ROW WHEN (public.bf_unique_inserted('public.shared_seen'::regclass, new.tableoid, new.ctid)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.shared ENABLE ALWAYS TRIGGER zz_shared_seen_insert;


--
-- Name: shared zz_shared_seen_truncate; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_shared_seen_truncate BEFORE TRUNCATE ON public.shared FOR EACH STATEMENT WHEN (('public.shared_seen'::regclass IS NOT NULL)) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.shared ENABLE ALWAYS TRIGGER zz_shared_seen_truncate;


--
-- Name: shared zz_shared_seen_update; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER zz_shared_seen_update AFTER UPDATE ON public.shared FOR EACH ROW WHEN ((public.bf_unique_updated('public.shared_seen'::regclass, old.tableoid, old.ctid, new.tableoid, new.ctid) AND public.bf_guard_definition('skip, moves, dedup_table'::text, NULL::regclass, 'public.shared_seen_freed'::regclass, new.url))) EXECUTE FUNCTION public.bf_unique_trigger();

ALTER TABLE public.shared ENABLE ALWAYS TRIGGER zz_shared_seen_update;


--
-- PostgreSQL database dump complete
--


