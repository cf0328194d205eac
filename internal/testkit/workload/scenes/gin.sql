-- Wide entries make a tall entry tree.
create function wide(i int) returns text language sql immutable
  return (select string_agg(md5(i || '.' || j), '') from generate_series(1, 45 + i % 3) j);
create table entries (id int, tags text[]);
create index on entries using gin (tags) with (fastupdate = off);
insert into entries select i, array[wide(i), 'common', (i % 7)::text] from generate_series(1, {{n 100 150}}) i;

delete from entries where id % {{n 2 4}} = 0;
vacuum (index_cleanup on) entries;
insert into entries select i, array[wide(i)] from generate_series(1000, {{n 1100 1150}}) i;

-- The pending list, with one row that takes several pages.
create table pending (id int, tags int[]);
create index pending_tags on pending using gin (tags) with (fastupdate = on);
insert into pending select i, array[i % 10, i % 31, 100 + i % 3] from generate_series(1, {{n 200 400}}) i;
insert into pending select 0, array_agg(i) from generate_series(1, {{n 450 600}}) i;

select gin_clean_pending_list('pending_tags');
insert into pending values (1, null), (2, '{}'), (3, '{1}');

-- A posting tree of several leaves.
create table postings (id int, tags int[] generated always as (case when id % 12 > 0 then '{1}'::int[] else '{2}' end) stored);
copy postings (id) from program 'seq {{n 24000 27000}}';
create index on postings using gin (tags) with (fastupdate = off);

-- Rows that reuse the space of deleted ones go into the middle of full leaves.
delete from postings where id % 12 = 0 and id < 6000;
vacuum (index_cleanup on) postings;
insert into postings select 1 from generate_series(1, {{n 550 700}});

delete from postings where id between 7000 and 17500 or id % 500 = 1;
vacuum (index_cleanup on) postings;

-- An entry's list outgrows its tuple and becomes a posting tree.
create table growing (id int, tags int[] default '{1}');
copy growing (id) from program 'seq 2500';
create index on growing using gin (tags) with (fastupdate = off);
copy growing (id) from program 'seq {{n 300 400}}';
