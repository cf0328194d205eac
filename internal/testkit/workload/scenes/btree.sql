-- Wide keys make a tall tree out of few rows.
create function wide(i int) returns text language sql immutable
  return lpad(i::text, 6, '0') || repeat('k', 500 + i % 37);
create table tall (id int, key text collate "C");
alter table tall alter key set storage plain;
create index on tall (key);
insert into tall select i, wide(i) from generate_series(1, {{n 500 700}}) i order by random();

-- Whole subtrees go, until one leaf is left to serve as the root.
delete from tall where id between 100 and 400;
vacuum (index_cleanup on) tall;

delete from tall where id < (select max(id) - 2 from tall);
vacuum (index_cleanup on) tall;
select pg_current_xact_id();
select pg_current_xact_id();
vacuum (index_cleanup on) tall;

insert into tall select i, wide(i) from generate_series(1000, {{n 1150 1300}}) i;
delete from tall where id between 1030 and 1080;
vacuum (index_cleanup on) tall;

-- Duplicates become posting lists. Rows that reuse the space of deleted ones
-- land in the middle of those lists.
create table twins (id int, key int);
create index on twins (key);
insert into twins select i, i % 5 from generate_series(1, {{n 1800 2400}}) i;

delete from twins where id % 3 = 0;
vacuum (index_cleanup on) twins;

insert into twins select i, i % 2 from generate_series(1, {{n 1400 1800}}) i;

-- A scan marks entries dead, and inserts then remove them to make room.
create table churn (id int, n int);
create index on churn (id);
create index on churn (n);
insert into churn select i % 300, i from generate_series(1, 700) i;
delete from churn where n % 3 = 0;
set local enable_seqscan = off; set local enable_bitmapscan = off; select sum(n) from churn where id >= 0;
update churn set n = n + 1000;
update churn set n = n + 1000 where n % 2 = 0;
