create table t (id int, key int);
vacuum t;
create index on t using hash (key) with (fillfactor = {{n 40 100}});
insert into t select i, i from generate_series(1, {{n 800 1200}}) i;

-- A few frequent keys need overflow pages, which later splits have to move.
insert into t select i, -(i % 2) from generate_series(1, {{n 2200 2600}}) i;

insert into t select i, i from generate_series(2000, {{n 2300 2600}}) i;

delete from t where key <= 0 and id % 5 < 2;
vacuum (index_cleanup on) t;

-- A scan marks entries dead, and inserts then remove them to make room.
delete from t where key = 0 and id % 3 = 0;
set local enable_seqscan = off; set local enable_bitmapscan = off; select sum(id) from t where key = 0;
insert into t select i, 0 from generate_series(1, {{n 500 700}}) i;

delete from t where key <= 0 and (key = -1 or id % 8 > 0);
vacuum (index_cleanup on) t;

-- An index starts with as many buckets as its table calls for.
create table sized as select generate_series(1, {{pick 100 3000}}) id;
analyze sized;
create index on sized using hash (id) with (fillfactor = 10);
