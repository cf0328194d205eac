-- A bloom index logs generic records.
create extension if not exists bloom schema public;
create table t (a int, b int);
create index on t using bloom (a, b) with (length = {{pick 80 512}});
insert into t select i, i % 17 from generate_series(1, {{n 300 700}}) i;

delete from t where a % {{n 2 5}} = 0;
vacuum (index_cleanup on) t;

insert into t select i, 0 from generate_series(1, {{n 50 200}}) i;
