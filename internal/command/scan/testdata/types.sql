-- One table for each family of types: the edges first, then seeded random values.
select setseed(0.25);
create function pick(n int) returns int language sql as 'select floor(random() * n)::int';
-- Strings rich in whatever some layer has to quote or escape.
create function noise(n int) returns text language sql as $$
  select coalesce(string_agg((array['a', 'Z', '0', ' ', ',', '"', '''', '\', '{', '}', '(', ')', '[', ']', '.', 'NULL', 'null', 'é', '日', '😀',
    'plain words', chr(1), chr(8), chr(9), chr(10), chr(11), chr(12), chr(13), chr(14), chr(31), chr(127)])[1 + pick(31)], ''), '')
  from generate_series(1, n) $$;
create function maybe(v anyelement) returns anyelement language sql as 'select case when random() > 0.1 then v end';
create function digits(n int) returns text language sql as $$
  select coalesce(string_agg(case when random() < 0.3 then '0' else pick(10)::text end, ''), '') from generate_series(1, n) $$;
create function number() returns numeric language sql as $$
  select ((array['', '-'])[1 + pick(2)] || '0' || digits(pick(25)) || '.' || digits(pick(25)) || 'e' || pick(3) * (pick(300) - 150))::numeric $$;
create function moment() returns timestamp language sql as $$
  select timestamp '2000-01-01' + make_interval(days => (random() ^ 8 * 1e8)::int - pick(2000000), secs => round((random() * 86400)::numeric, pick(7))) $$;

create table integers (b bool, s int2, i int4, l int8, o oid, x xid, x8 xid8, t tid, lsn pg_lsn, sv int2vector, ov oidvector);
insert into integers values (true, -32768, -2147483648, -9223372036854775808, 0, '0', '0', '(0,0)', '0/0', '', ''),
  (false, 32767, 2147483647, 9223372036854775807, 4294967295, '4294967295', '18446744073709551615', '(4294967295,65535)', 'FFFFFFFF/FFFFFFFF', '1 -2 3', '4294967295 1');
insert into integers (b, s, i, l) select maybe(random() < 0.5), maybe(pick(65536) - 32768), maybe(hashint4(n)), maybe(hashint8extended(n, 0) >> pick(64)) from generate_series(1, 500) n;

create table floats (r float4, d float8);
insert into floats select v::float4, v::float8 from unnest(array['NaN', 'Infinity', '-Infinity', '0', '-0', '1e23', '0.0001', '0.00009999999',
  '999999', '999999.94', '1e6', '1e15', '999999999999999', '999999999999999.9', '1e-45', '3.4028235e38', '0.1', '33554448', '9007199254740993']) v;

create table numerics (n numeric, fixed numeric(12, 4), coarse numeric(5, -2));
insert into numerics (n) select v::numeric from unnest(array['NaN', 'Infinity', '-Infinity', '0', '0.000', '-0.00010', '10000', '9999.9999',
  '1e131071', '1e-16383', '1e252', '1e256', '1e-63', '1e-64', '-1e-260']) v;
insert into numerics select number(), random() * 1e7 - 5e6, random() * 1e6 from generate_series(1, 1000);

create table strings (t text, v varchar(300), c char(12), n name, ch "char", b bytea, j json, bits varbit, fixed bit(11));
insert into strings (t, ch, b, bits) values ('', '', '', ''), ('\.', '\377', '\x00', '1'), ('\N', '\200', '\x5c', '10101010'), (' ', '\', null, '101010101');
insert into strings select maybe(noise(pick(40))), maybe(noise(pick(20))), left(noise(3), 12), noise(pick(30)), (pick(256) - 128)::"char",
  maybe(decode(substr(md5(n::text), 1, 2 * pick(16)), 'hex')), (' { "k" :' || chr(10) || to_json(noise(5)) || '}')::json,
  substring(hashint8extended(n, 1)::bit(64) for pick(64)), n::bit(11) from generate_series(1, 500) n;

create table "one, ""odd"" column" ("\." text);
insert into "one, ""odd"" column" values ('\.'), (''), (null), ('\..'), (E'a\n\\.\nb');
create table no_columns ();
insert into no_columns select from generate_series(1, 3);
create table no_rows (a int);

create table documents (x xml);
insert into documents values ('<a/>'), (E'<?xml version="1.0"?>\n<a>\t</a>'), ('<?xml version="1.1" encoding="UTF-8"?><a/>'), (E'\n\ntext, only'),
  (E'<?xml version = ''1.0'' encoding=''utf-8'' standalone=''yes'' ?>\n<a/>'), ('<?xml version="1.0" standalone="no"?><a/>'), ('<?xml-stylesheet href="a"?><a/>'), ('');

create table times (d date, t time, tz timetz, ts timestamp, tstz timestamptz, i interval);
insert into times values ('infinity', '24:00', '24:00-15:59:59', 'infinity', 'infinity', '0'),
  ('-infinity', '00:00', '00:00+15:59', '-infinity', '-infinity', '1 year 1 mon 1 day'),
  ('4714-11-24 BC', '00:00:00.000001', '12:00+00', '4714-11-24 00:00 BC', '4714-11-24 00:00+00 BC', '-1 year -1 mon +1 day -00:00:00.1'),
  ('5874897-12-31', '23:59:59.999999', '12:00-00:00:01', '294276-12-31 23:59:59.999999', '294276-12-31 23:59:59.999999+00', '-1 day +100:00'),
  ('0001-12-31 BC', null, null, '0001-01-01', '1999-12-31 23:59:59.5+00', '2147483647 months 2147483647 days 9223372036854775806 us'),
  ('10000-01-01', null, null, null, null, '-2147483648 months -2147483648 days -9223372036854775807 us');
-- The same bits are infinity from PostgreSQL 17 on.
insert into times (i) select (case when current_setting('server_version_num')::int >= 170000 then new else old end)::interval from (values
  ('infinity', '2147483647 months 2147483647 days 9223372036854775807 us'),
  ('-infinity', '-2147483648 months -2147483648 days -9223372036854775808 us')) v (new, old);
insert into times select moment(), moment(), moment()::time at time zone make_interval(mins => (pick(100) - 50) * 15), moment(), moment(),
  make_interval(months => pick(2) * (pick(60) - 30), days => pick(5) - 2, secs => pick(2) * round((random() ^ 9 * 1e9 * (pick(3) - 1))::numeric, pick(7)))
  from generate_series(1, 1000);

create table addresses (i inet, c cidr, m macaddr, m8 macaddr8, u uuid);
insert into addresses (i, c) select v::inet, v::inet::cidr from unnest(array['0.0.0.0/0', '255.255.255.255', '10.1.2.3/8', '::', '::/0', '::1', '::2', '::1.2.3.4',
  '::0.1.0.0', '::ffff:1.2.3.4', '::ffff:0:0/96', '::fffe:1.2.3.4', '1::', '1:0:0:1:0:0:1:1', '1:0:1:1:1:1:1:1']) v;
insert into addresses select a, a::cidr, left(md5(n::text), 12)::macaddr, left(md5(n::text), 16)::macaddr8, md5(n::text)::uuid from (
  select n, set_masklen(string_agg((array['0', '0', '0', '1', 'ffff', to_hex(pick(65536))])[1 + pick(6)], ':')::inet, least(pick(200), 128)) a
  from generate_series(1, 1000) n, generate_series(1, 8) group by n) v;

create function document(depth int) returns jsonb language plpgsql as $$
begin
  return case pick(case when depth > 0 then 8 else 4 end)
    when 0 then to_jsonb(noise(pick(6))) when 1 then to_jsonb(number()) when 2 then to_jsonb(random() < 0.5) when 3 then 'null'
    when 4 then (select coalesce(jsonb_agg(document(depth - 1)), '[]') from generate_series(1, pick(5)))
    when 5 then (select coalesce(jsonb_agg(document(0)), '[]') from generate_series(1, pick(80)))
    when 6 then (select coalesce(jsonb_object_agg(noise(pick(4)), document(0)), '{}') from generate_series(1, pick(80)))
    else (select coalesce(jsonb_object_agg(noise(pick(4)), document(depth - 1)), '{}') from generate_series(1, pick(5))) end;
end $$;
create table jsonbs as select document(3) j from generate_series(1, 200);
insert into jsonbs values ((repeat('[', 3000) || repeat(']', 3000))::jsonb), ('{}'), ('[]');

create type mood as enum ('sad', 'so, "so"', '', 'NULL');
create domain positive as int check (value > 0);
create domain smaller as positive check (value < 1000000);
create domain words as text[];
create type pair as (gone int8, a smaller, t text, m mood);
create type nest as (p pair, ps pair[], r tstzrange, c "char", n numeric);
create type textrange as range (subtype = text, collation = "C");
create type floatrange as range (subtype = float8);
create type shortrange as range (subtype = int2);
create type nothing as ();

create table arrays (i int4[], s int2[], l int8[], b bool[], t text[], n numeric[], m mood[], w words, ws words[], d smaller[], tz timetz[], nm name[], by bytea[], mac macaddr[], j jsonb[]);
insert into arrays (i, t) values ('{}', '{}'), ('{NULL}', '{"NULL",NULL,"",null," a","NuLl"}'), ('[0:1][-3:-1]={{1,2,3},{4,NULL,6}}', '[2:2]={x}'),
  ('{{{{{{1,2}}}}}}', '{{a,b},{c,d}}'), ('[-2147483648:-2147483647]={1,2}', '[1:1][2:2]={{a}}');
insert into arrays select array_agg(maybe(pick(1000))), array_agg(maybe(k::int2)), array_agg(hashint8extended(k, n)), array_agg(maybe(k % 2 = 0)),
  array_agg(maybe(noise(pick(4)))), array_agg(maybe(number())), array_agg((enum_range(null::mood))[1 + pick(5)]), array_agg(noise(1)),
  array[array_agg(noise(1))::words, null::words], array_agg(k::smaller), array_agg(maybe(moment()::time::timetz)), array_agg(noise(2)::name),
  array_agg(noise(1)::name::text::"char"::int::bit(8)::text::bytea), array_agg(left(md5(k::text), 12)::macaddr), array_agg(document(0))
  from generate_series(1, 120) n, generate_series(1, 1 + n % 20) k group by n;

create table ranges (i int4range, l int8range, n numrange, d daterange, ts tsrange, t textrange, f floatrange,
  mi int4multirange, mn nummultirange, mt textmultirange, mts tstzmultirange, ms shortmultirange, a numrange[]);
insert into ranges values ('empty', '(,)', '[1.5,)', '(,2000-01-01]', '[-infinity,infinity]', '["","a b")', '(-0,NaN]', '{}', '{(,)}', '{["",a],[b,)}', '{}', '{[1,1],[3,)}', '{empty,NULL}');
insert into ranges select int4range(n, n + pick(3)), int8range(maybe(-n), maybe(n), '[]'), numrange(maybe(-abs(number())), maybe(abs(number())), '(]'),
  daterange(moment()::date, null), tsrange(null, moment()), textrange(maybe(noise(pick(30))), maybe('😀😀' || chr(1114111) || noise(pick(40)))), floatrange(-random(), random()),
  (select range_agg(int4range(k * 3, k * 3 + 1)) from generate_series(1, n % 12) k),
  (select range_agg(numrange(v, v, '[]')) from (select number() v from generate_series(1, n % 9)) k),
  (select range_agg(textrange(v, v || noise(pick(50)), '[]')) from (select noise(3) v from generate_series(1, n % 7)) k),
  (select range_agg(tstzrange(v, v + '1 hour')) from (select moment() v from generate_series(1, n % 6)) k),
  (select range_agg(shortrange(nullif(k * 3, 3)::int2, (k * 3 + 1)::int2)) from generate_series(1, n % 8) k),
  array[numrange(n, n + 0.5)] from generate_series(1, 200) n;

-- Values from before and after their type lost and gained a field.
create table composites (m mood, p pair, n nest, e nothing, whole strings);
insert into composites select (enum_range(null::mood))[1 + pick(5)], maybe(p), row(p, array[p, null, p], tstzrange(moment(), null), 'x', number())::nest, row()::nothing, s
  from (select row(1, maybe(1 + pick(9)), maybe(noise(pick(4))), maybe('so, "so"'::mood))::pair p, s from strings s limit 150) v;
alter type pair drop attribute gone, add attribute later date;
insert into composites (p) values (row(1, '', 'sad', '2020-02-02')), (row(null, null, null, null));
-- A field that stays compressed within its composite.
create table packed (t text);
insert into packed values (repeat('squeeze me ', 1000));
create table holds_packed as select p from packed p;

create extension citext;
create table folded as select noise(4)::citext c, array['A b'::citext] a from generate_series(1, 20);

-- Rows from each stage of a table's life.
create table altered (a int2, gone text, b int8, gone2 timetz);
insert into altered values (1, repeat('x', 200), 2, '01:00+01'), (null, null, null, null);
alter table altered drop column gone, add column c text default E'tab\there', add column d int;
insert into altered values (3, 4, '02:00+02', null, 5);
alter table altered drop column gone2, add column e int[] default '{1,NULL}', add column f float8 default 1.5, add column g text default repeat('long ', 2000),
  add column h name default 'n', add column i pair default row(1, 'a b', 'sad', null), add column gone3 int default 7;
alter table altered alter column f set default 2.5, drop column gone3;
insert into altered (a) values (6);
begin;
alter table altered add column never int default 1;
insert into altered (a) values (7);
rollback;

create table generated (a int, twice int generated always as (a * 2) stored, b text);
insert into generated (a, b) values (1, 'x');

do $$ begin
  execute (select 'create table wide as select ' || string_agg(format('maybe(%s) c%s', (array['n', 'n::text', 'n::int2', 'n > 2'])[1 + c % 4], c), ', ') || ' from generate_series(1, 5) n'
    from generate_series(1, 1600) c);
end $$;
create table holds_wide as select w from wide w;

create materialized view remembered as select * from integers limit 5;
create sequence counter;
select nextval('counter');
create schema "Odd schema";
create table "Odd schema"."T.x" as select 1 "A b";
create unlogged table unlogged as select generate_series(1, 10) n;

create function any_of(variadic choices text[]) returns text language sql as 'select choices[1 + pick(cardinality(choices))]';
create function coordinate() returns float8 language sql as $$
  select case pick(4) when 0 then pick(10) when 1 then round(random() * 1e5) / 100 else (random() - 0.5) * 10 ^ (pick(60) - 30) end $$;
create function spot() returns point language sql as 'select point(coordinate(), coordinate())';
create function spots(n int) returns text language sql as $$ select string_agg(spot()::text, ',') from generate_series(1, n) $$;

create table shapes (p point, s lseg, b box, l line, c circle, open path, closed path, g polygon, boxes box[], points point[], m money, ms money[]);
insert into shapes (p, s, b, l, c, boxes, m) values
  ('(NaN,-0)', '[(Infinity,1),(2,-Infinity)]', '(NaN,1),(0,0)', '{NaN,1,0}', '<(0,0),NaN>', '{{(1,1),(0,0);NULL};{(2,2),(0,0);(3,3),(0,0)}}', '-92233720368547758.08');
insert into shapes (m) values ('92233720368547758.07'), ('0'), ('-0.01'), ('999.99'), ('1000'), ('-100000');
insert into shapes (open, g) values (('[' || spots(2000) || ']')::path, ('(' || spots(2000) || ')')::polygon);
insert into shapes select spot(), lseg(spot(), spot()), box(spot(), spot()), format('{%s,1,%s}', coordinate(), coordinate())::line, circle(spot(), abs(coordinate())),
  ('[' || spots(1 + pick(9)) || ']')::path, ('(' || spots(1 + pick(9)) || ')')::path, ('(' || spots(1 + pick(9)) || ')')::polygon,
  array[box(spot(), spot()), maybe(box(spot()))], array[spot(), spot()], ((hashint8extended(n, 2) >> pick(64)) * 0.01)::money, array[n::money * 37]
  from generate_series(1, 100) n;

create function lexeme() returns text language sql as $$ select '''' || replace(replace('w' || noise(pick(4)), '\', '\\'), '''', '''''') || '''' $$;
create function lexemes(n int) returns tsvector language sql as $$
  select coalesce(string_agg(lexeme() || any_of('', ':1', ':16383A', ':' || 1 + pick(99) || 'B,200C,300D'), ' '), '')::tsvector from generate_series(1, n) $$;
create function search(depth int) returns text language plpgsql as $$ begin
  return case when depth <= 0 then lexeme() || any_of('', '', ':*', ':A', ':*BD', ':ABCD') when pick(4) = 0 then '!' || search(depth - 1)
    else '(' || search(depth - 1 - pick(2)) || any_of('&', '|', '<->', '<0>', '<16384>') || search(depth - 1 - pick(2)) || ')' end;
end $$;
create table searches (v tsvector, q tsquery, qs tsquery[], vs tsvector[]);
insert into searches (v, q) values ('', ''), (lexemes(3000), websearch_to_tsquery('english', '"the fat of the cats" or -rats')),
  (setweight(to_tsvector('english', 'The cats and the cat'), 'A') || 'b a', ts_rewrite('a & b'::tsquery, 'a', 'c | !d'));
insert into searches select lexemes(pick(8)), search(pick(5))::tsquery, array[search(1)::tsquery], array[strip(lexemes(2))] from generate_series(1, 200);

create function step(depth int) returns text language plpgsql as $$
declare version int := current_setting('server_version_num')::int / 10000;
begin
  return case when depth > 0 and pick(4) = 0 then ' ? (' || condition(depth - 1) || ')'
    when depth > 0 and pick(5) = 0 then '[' || term(depth - 1) || any_of('', ' to last', ', last - 1 to 3, 0') || ']'
    when version >= 19 and pick(5) = 0 then any_of('.lower()', '.upper()', '.initcap()', '.replace("a", "b")', '.ltrim()', '.rtrim("x")', '.btrim("y")', '.split_part(",", -2)')
    when version >= 17 and pick(4) = 0 then any_of('.bigint()', '.boolean()', '.date()', '.decimal()', '.decimal(5)', '.decimal(+5, -2)', '.integer()',
      '.number()', '.string()', '.time()', '.time(3)', '.time_tz(1)', '.timestamp()', '.timestamp_tz(6)')
    else any_of('.a', '.' || to_json(noise(2)), '.*', '[*]', '.**', '.**{2}', '.**{last}', '.**{1 to last}', '.**{0 to 3}', '.**{last to 2}', '.type()', '.size()',
      '.abs()', '.floor()', '.ceiling()', '.double()', '.keyvalue()', '.datetime()', '.datetime("HH24:MI")') end;
end $$;
create function term(depth int) returns text language plpgsql as $$ begin
  return case when depth <= 0 then any_of('$', '$', '$v', '$"odd name"', 'null', 'true', 'false', '(' || round(number(), 30) || ')', '(1.50)', to_json(noise(3))::text)
    when pick(2) = 0 then term(depth - 1) || step(depth) when pick(4) = 0 then '(' || any_of('-', '+') || term(depth - 1) || ')'
    when pick(6) = 0 then '(' || condition(depth - 1) || ')' || step(0)
    else '(' || term(depth - 1) || any_of(' + ', ' - ', ' * ', ' / ', ' % ') || term(depth - 1 - pick(2)) || ')' end;
end $$;
create function condition(depth int) returns text language plpgsql as $$ begin
  return case pick(case when depth > 0 then 8 else 4 end)
    when 0 then 'exists (' || term(depth) || ')' when 1 then term(depth) || ' starts with ' || any_of('"a"', '$v')
    when 2 then term(depth) || ' like_regex "^a\\.b"' || any_of('', ' flag "i"', ' flag "ms"', ' flag "qxi"')
    when 3 then term(depth) || any_of(' == ', ' <> ', ' < ', ' > ', ' <= ', ' >= ') || term(depth - 1)
    when 4 then '!(' || condition(depth - 1) || ')' when 5 then '(' || condition(depth - 1) || ') is unknown'
    else '(' || condition(depth - 1) || any_of(' && ', ' || ') || condition(depth - 1) || ')' end;
end $$;
create table paths (p jsonpath, ps jsonpath[]);
insert into paths values ('$.a[*] ? (@ > 1 && @.b like_regex "x")', '{"strict $",$.a}');
insert into paths select (any_of('', 'strict ', 'lax ') || case pick(2) when 0 then term(pick(5)) else condition(pick(4)) end)::jsonpath from generate_series(1, 600);

create table snapshots (t txid_snapshot, p pg_snapshot);
insert into snapshots select s::txid_snapshot, s::pg_snapshot from unnest(array['3:3:', '10:20:10,14,15', '4294967299:18446744073709551615:9223372036854775809']) s;

-- Objects whose names need quotes or a schema, or hide one another.
create role "odd ""role"; create role "user"; create role "Ünï"; create role "Plain_1";
create schema hidden; create schema "select";
do $$ declare w text; begin
  for w in select word from pg_get_keywords() union select unnest(array['a$', '1a', 'é', 'A', '_a']) loop
    execute format('create collation %I from "POSIX"', w);
  end loop;
end $$;
create view public.pg_am as select; create view hidden.shapes as select; create view "select"."from" as select;
create domain public.int4 as text; create domain hidden."My type" as int; create domain public."char" as int;
create function public.now() returns int language sql as 'select 1';
create function public.abs(text) returns int language sql as 'select 1';
create function hidden."F"(public.int4[], hidden."My type", "char", variadic timetz[]) returns int language sql as 'select 1';
create operator public.@ (rightarg = text, function = public.abs);
create operator public.+ (leftarg = int, rightarg = int, function = int4mi);
create operator hidden.<%> (leftarg = int, rightarg = int, function = int4mi);
create operator public.<%%> (leftarg = int, rightarg = int, function = int4mi);
create collation hidden."C" from "C";
create text search configuration public.english (copy = simple); create text search dictionary hidden."D" (template = simple);
do $$ declare a record; begin
  for a in select * from (values ('regproc', 'pg_proc'), ('regprocedure', 'pg_proc'), ('regoper', 'pg_operator'), ('regoperator', 'pg_operator'),
      ('regclass', 'pg_class'), ('regtype', 'pg_type'), ('regcollation', 'pg_collation'), ('regconfig', 'pg_ts_config'), ('regdictionary', 'pg_ts_dict'),
      ('regnamespace', 'pg_namespace'), ('regrole', 'pg_authid'), ('regdatabase', 'pg_database')) v (type, catalog) where to_regtype(type) is not null loop
    execute format('create table all_%1$s as select o::%1$s, array[o::%1$s] a from (select oid from %2$s union all values (0::oid), (4000000000)) v (o)', a.type, a.catalog);
  end loop;
end $$;

create table rights (a aclitem, list aclitem[]);
insert into rights select makeaclitem(a.oid, b.oid, 'select', a.oid < b.oid), acldefault(kind::"char", a.oid)
  from (select oid from pg_authid union all values (0::oid), (4000000000)) a, pg_authid b, unnest('{r,d,f,n,p,s}'::text[]) kind where b.oid > 16000;

create table measured as select n % 10 a, n % 5 b, n c, n::text d from generate_series(1, 300) n;
create statistics together on a, b, c, (a + c) from measured;
analyze measured, shapes, searches, rights, all_regclass;

-- A column of each built-in type that a table can have.
do $$ begin
  execute (select format('create table every_type (%s)', string_agg(format('c%s %s', oid, oid::regtype), ', '))
    from pg_type where oid < 10000 and typtype in ('b', 'r', 'm') and typelem not in (select oid from pg_type where typtype in ('p', 'c')));
end $$;
insert into every_type default values;

create extension hstore; create extension ltree;
create function label() returns text language sql as $$ select any_of('a', 'Top', 'x_1') || digits(pick(12)) $$;
create function flagged() returns text language sql as $$ select label() || any_of('', '', '@', '*', '%', '*@%') $$;
create function level() returns text language sql as $$
  select any_of('*', flagged(), '!' || flagged(), flagged() || '|' || flagged() || '|' || flagged()) || any_of('', '', '{0}', '{2}', '{,}', '{1,}', '{,3}', '{2,4}') $$;
create function words(depth int) returns text language plpgsql as $$ begin
  return case when depth <= 0 then flagged() when pick(4) = 0 then '!' || words(depth - 1)
    else '(' || words(depth - 1 - pick(2)) || any_of(' & ', ' | ') || words(depth - 1 - pick(2)) || ')' end;
end $$;
create table contributed (h hstore, hs hstore[], t ltree, ts ltree[], q lquery, x ltxtquery);
insert into contributed (h, t) values ('', ''), ('""=>"", "NULL"=>NULL, a=>"NULL"', repeat('a', 255)::ltree),
  ((select hstore(array_agg(md5(n::text)), array_agg(noise(3))) from generate_series(1, 1000) n), (repeat('ab.', 3000) || 'c')::ltree);
insert into contributed select hstore(array[noise(2), noise(1), noise(4)], array[maybe(noise(3)), noise(pick(2)), maybe(noise(9))]), array[hstore(noise(1), noise(1))],
  (label() || '.' || label() || '.' || label())::ltree, array[label()::ltree, ''], (level() || '.' || level() || '.' || level())::lquery, words(pick(5))::ltxtquery
  from generate_series(1, 200);
alter type hstore rename to pairs;
