-- Wide keys make a tall tree out of few rows.
create extension if not exists cube schema public;
create function wide(i int) returns cube language sql volatile
  return cube(array(select i + random() * j from generate_series(1, 40) j));
create table tall (id int, key cube);
create index on tall using gist (key);
insert into tall select i, wide(i) from generate_series(1, {{n 300 400}}) i order by random();

-- Leaves are emptied and deleted, and later used again.
delete from tall where id between 50 and 250 or id % 9 = 0;
vacuum (index_cleanup on) tall;
select pg_current_xact_id();
select pg_current_xact_id();
vacuum (index_cleanup on) tall;
insert into tall select i, wide(i) from generate_series(500, {{n 600 700}}) i;

-- With wal_level=minimal this index is not logged, yet needs distinct LSNs.
begin;
create table points (id int, p point);
create index on points using gist (p);
insert into points select i, point(random(), random()) from generate_series(1, {{n 500 700}}) i;
commit;

-- A scan marks entries dead, and inserts then remove them instead of splitting.
create table few (id int, p point);
create index on few using gist (p);
insert into few select i, point(random(), random()) from generate_series(1, 600) i;
delete from few where id % {{n 6 9}} > 0;
set local enable_seqscan = off; set local enable_bitmapscan = off; select sum(id) from few where p <@ box '(0,0),(1,1)';
insert into few select i, point(random(), random()) from generate_series(1, {{n 350 400}}) i;
