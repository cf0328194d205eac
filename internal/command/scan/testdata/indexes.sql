select setseed(0.5);
-- Not every build has ICU, nor every machine a language's locale.
create collation from_libc (provider = libc, locale = 'C.UTF-8');
create table t (id int, i int, l int8, s int2, d date, ts timestamp, tz timestamptz, u uuid, n numeric, f float8, b bool, y bytea,
  c text collate "C", v varchar(40) collate "POSIX", p char(6) collate "C", nm name, words text collate from_libc, long text collate "C", arr int[], note text) with (fillfactor = 70);
insert into t select id, k, (k - 150) * 10000000000, k - 150, date '2020-01-01' + k, timestamp '2020-01-01' + k * interval '90 min', timestamptz '2020-01-01 00:00+00' + k * interval '90 min',
  md5(k::text)::uuid, round((k - 150) / 8.0, id % 2 + 3) * 10 ^ (k % 3 * 4)::numeric, case k when 7 then 'NaN' else (k - 150) / 4.0 end, k % 2 = 0, decode(left(md5(k::text), 4), 'hex'),
  'k' || k, 'é' || k, 'p' || k, 'n' || k, (array['a', 'B'])[1 + k % 2] || k,
  -- Few keys fit on a page, which makes a tall tree; some are compressed.
  lpad(k::text, 3, '0') || case when id % 50 = 0 then repeat('z', 3000) else (select string_agg(md5(k || '/' || x || '/' || id), '') from generate_series(1, 14) x) end, array[k], 'first'
  from (select id, nullif(floor(random() * 300)::int, 0) k from generate_series(1, 5000) id) v;
create unique index t_id on t (id) include (nm, n);
create index t_i on t (i);
create index t_i_plain on t (i) with (deduplicate_items = off);
create index t_i_desc on t (i desc, id);
create index t_i_nulls_first on t (i nulls first, id desc);
create index t_i_desc_nulls_last on t (i desc nulls last, id);
create index t_l on t (l);
create index t_s on t (s);
create index t_d on t (d);
create index t_ts on t (ts);
create index t_tz on t (tz);
create index t_u on t (u);
create index t_n on t (n);
create index t_f on t (f);
create index t_b on t (b);
create index t_y on t (y);
create index t_c on t (c);
create index t_v on t (v);
create index t_p on t (p);
create index t_nm on t (nm);
create index t_words on t (words);
create index t_words_pattern on t (words text_pattern_ops);
create index t_long on t (long);
create index t_arr on t (arr);
create index "T expression" on t ((i % 17), id);
create index t_partial on t (i) where b;
create index t_hash on t using hash (i);
-- Emptied and removed leaves, and then an all-visible table.
delete from t where i between 200 and 260;
vacuum t;
-- Redirects, chains of several versions, dead entries and aborted versions.
update t set note = 'second' where id % 7 = 0 and id < 2500;
select count(*) from t;
update t set note = 'third' where id % 14 = 0 and id < 2500;
update t set note = 'fourth' where id % 28 = 0 and id < 2500;
update t set i = i + 1 where id % 31 = 0 and id < 2500;
delete from t where id % 37 = 0 and id < 2500;
begin; update t set note = 'undone' where id % 5 = 0 and id < 2000; rollback;
begin; set local enable_seqscan = off; set local enable_bitmapscan = off; select count(note) from t where i < 50; commit;

create table tiny (a int primary key);
create table emptied (a int primary key);
insert into emptied select generate_series(1, 5000);
delete from emptied;
vacuum emptied;

-- Rows that grow a hundredfold part-way through the index.
create table growing (a int, b text);
alter table growing alter b set storage plain;
insert into growing select a, repeat('x', case when a > 3000 then 4000 else 1 end) from generate_series(1, 4000) a order by random();
create index growing_a on growing (a);

-- Partitions made out of order, with their columns in different orders.
create table parted (k int, region text collate "C", payload text) partition by range (k);
create table parted_high partition of parted for values from (2000) to (maxvalue) partition by list (region);
create table parted_high_rest partition of parted_high default;
create table parted_high_null partition of parted_high for values in (null);
create table parted_high_c partition of parted_high for values in ('c');
create table parted_high_ad partition of parted_high for values in ('d', 'a');
create table parted_default partition of parted default;
create table parted_mid (payload text, gone int, region text collate "C", k int);
alter table parted_mid drop column gone;
alter table parted attach partition parted_mid for values from (-5) to (1000);
create table parted_low partition of parted for values from (minvalue) to (-300) partition by hash (k);
create table parted_low_1 partition of parted_low for values with (modulus 2, remainder 1);
create table parted_low_0 partition of parted_low for values with (modulus 2, remainder 0);
insert into parted select nullif(k, 77), (array['a', 'b', 'c', 'd'])[1 + abs(k) % 5],
  case when k % 100 = 0 then (select string_agg(md5(k || '/' || x), '') from generate_series(1, 200) x) else 'row ' || k end from generate_series(-1000, 3000) k order by random();
create index parted_k on parted (k);
create index parted_region on parted (region desc, k nulls first);
create index parted_words on parted (region collate from_libc);
create index parted_unfinished on only parted (payload);
vacuum parted;
create table unparted (k int) partition by range (k);
create index unparted_k on unparted (k);

create table parent (a int primary key, b text);
create table heir (c int) inherits (parent);
create table other_heir (b text, a int not null);
alter table other_heir inherit parent;
create table heir_of_both () inherits (heir, other_heir);
insert into parent values (1, 'parent');
insert into heir values (2, 'heir', 0);
insert into other_heir values ('other', 3);
insert into heir_of_both values (4, 'both', 0);
