-- Rows of many lengths, so that padding and leftovers in free space vary.
create table t (id int, n int, note text, tail text) with (fillfactor = {{n 60 100}});
insert into t select i, 0, repeat('x', (random() * 90)::int), 'end' from generate_series(1, {{n 500 900}}) i;
create index on t (id);

copy t (id) from program 'seq 1001 {{n 1800 2500}}';
vacuum t;

-- Changes to all-visible pages, with and without a new index entry.
update t set n = n + 1 where id % {{n 5 9}} = 0;
update t set id = -id, note = repeat('y', 200) where id % {{n 11 15}} = 0;
delete from t where id % {{n 7 13}} = 1;

vacuum (freeze) t;
select from t where id % 97 = 3 for update;
insert into t values (0, 0, 'late', null);
copy t (id) from program 'seq 3001 3040';

-- Chains on one page, pruned as they are read.
create table hot (id int primary key, n int, note text) with (fillfactor = 70);
insert into hot select i, 0, repeat('h', 40) from generate_series(1, 90) i;
do $$ begin
  for i in 1..{{n 40 70}} loop
    update hot set n = n + 1, note = repeat('h', (random() * 60)::int) where id % 15 = i % 15;
    commit;
  end loop; end $$;

begin;
update t set note = 'undone' where id % 17 = 0;
insert into hot select i, 0, 'undone' from generate_series(100, 300) i;
rollback;
delete from hot where id % 4 = 0;
vacuum hot;

-- An upsert that loses a race: the first index's expression inserts the rival.
create table upsert (id int, n int);
create function rival(id int) returns int language plpgsql as $$ begin
  if current_setting('workload.race', true) = 'on' then
    perform set_config('workload.race', 'off', true);
    insert into upsert values (id, -1);
  end if;
  return id; end $$;
create function racing(id int) returns int language plpgsql immutable set search_path from current
  as $$ begin return rival(id); end $$;
create index on upsert (racing(id));
create unique index on upsert (id);
insert into upsert select i % 50, i from generate_series(1, 80) i on conflict (id) do nothing;
insert into upsert select i, i from generate_series(30, 70) i on conflict (id) do update set n = upsert.n + 1;
set local workload.race = on; insert into upsert values (1000, 0) on conflict (id) do nothing;

create table toasted (id int, body text);
alter table toasted alter body set storage external;
insert into toasted select i, repeat(md5(i::text), {{n 100 500}}) from generate_series(1, 8) i;
update toasted set body = body || 'more' where id % 3 = 0;
delete from toasted where id % 4 = 0;
vacuum toasted;

create table parts (id int) partition by range (id);
create table low partition of parts for values from (0) to (100);
create table high partition of parts for values from (100) to (1000);
insert into parts select generate_series(1, 150);
update parts set id = id + 100 where id % 9 = 0;

begin;
create table frozen (id int);
copy frozen from program 'seq {{n 300 900}}' with (freeze);
commit;
delete from frozen where id % 200 = 0;

-- COPY inserts 1,000 rows at a time, so its second batch goes on with a page.
begin;
create table batches (id int);
copy batches from program 'seq 1100' with (freeze);
commit;

-- Vacuum cuts the table short, and it grows again.
delete from t where ctid >= '({{n 3 9}},0)';
vacuum t;

insert into t select i, 1, repeat('z', 120), null from generate_series(5000, {{n 5100 5400}}) i;
delete from frozen;
vacuum frozen;

{{pick "cluster t using t_id_idx" "vacuum full t" "analyze t"}};
update t set n = n + 1 where id % 10 = 0;
{{if ge .Major 19}}
-- A read makes pages all-visible, on a map that has yet to be made.
create table seen (id int primary key, note text) with (fillfactor = {{n 50 100}});
insert into seen select i, repeat('s', (random() * 200)::int) from generate_series(1, {{n 300 600}}) i;
select count(*) from seen;
update seen set note = 'again' where id % {{n 40 90}} = 0;
select count(*) from seen;

{{pick "repack seen" "repack seen using index seen_pkey" "repack (analyze) seen"}};
delete from seen where id % 5 = 0;
{{if ne (setting "wal_level") "minimal"}}
-- With wal_level=replica, this switches logical decoding on for a while.
repack (concurrently) seen{{pick "" " using index seen_pkey"}};
update seen set note = 'repacked' where id % 7 = 0;
{{end}}{{end}}
