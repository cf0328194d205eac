create table t (id int primary key, n int);
insert into t select i, 0 from generate_series(1, 200) i;
create table listed (tags int[]);
create index on listed using gin (tags) with (fastupdate = on);
insert into listed select array_agg(i) from generate_series(1, {{n 10 900}}) i;
begin; select from t where id <= 20 for share; savepoint s; update t set n = 1 where id > 180;
  create table pending as select 1 id; prepare transaction 'left open';
b> begin; select from t where id <= 40 for share; prepare transaction 'also left open';
b> begin; delete from t where id between 50 and 60; create table orphan as select generate_series(1, 500) id;
c> begin; savepoint s; insert into t select i, 2 from generate_series(1000, {{n 1100 1500}}) i;
-- This commit flushes the WAL of all of the above. What follows may be lost.
update t set n = 3 where id = 100;
c> insert into t select i, 4 from generate_series(2000, {{n 2001 2500}}) i;
