-- Summaries of wide values outgrow their pages as the ranges widen.
create function wide(first text, n int) returns text language sql volatile
  return first || (select string_agg(md5(random()::text), '') from generate_series(1, n));
create table t (id int, key text collate "C") with (fillfactor = 10);
create index ranges on t using brin (key) with (pages_per_range = 1);
insert into t select i, wide('m', 8) from generate_series(1, {{n 60 90}}) i;
select brin_summarize_new_values('ranges');

update t set key = wide('z', 20 + id % 9) where id % 2 = 0;

select brin_desummarize_range('ranges', i) from generate_series(0, 30, {{n 2 4}}) i;
update t set key = wide('a', 30) where id % 3 = 0;

vacuum t;
create index on t using brin (id) with (pages_per_range = {{n 2 5}});
insert into t select i, 'short' from generate_series(1000, 1100) i;
