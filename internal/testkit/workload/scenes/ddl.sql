create table t (id int primary key, note text);
insert into t select i, md5(i::text) from generate_series(1, {{n 100 300}}) i;
create index concurrently on t (note);

alter table t alter id type bigint, add extra int default 7;
create materialized view v as select id from t;
refresh materialized view v;

truncate t;
insert into t select i, 'again' from generate_series(1, {{n 100 300}}) i;
reindex table t;
drop materialized view v;

-- A table is truncated in place by the transaction that made it.
begin;
create table fresh as select generate_series(1, 500) id;
truncate fresh;
insert into fresh select generate_series(1, {{n 10 300}});
commit;

create unlogged table scratch (id serial primary key, p point, tags int[]);
create index on scratch using hash (id);
create index on scratch using gin (tags);
create index on scratch using gist (p);
create index on scratch using spgist (p);
create index on scratch using brin (id);
insert into scratch (p, tags) select point(i, i), array[i] from generate_series(1, 200) i;
alter table fresh set unlogged;

alter table {{pick "fresh" "scratch"}} set logged;
b> create temporary table passing as select 1 id;

create tablespace inside_{{.Round}} location '';
alter table t set tablespace inside_{{.Round}};
create index on t (extra) tablespace inside_{{.Round}};
update t set note = 'moved' where id % 5 = 0;

create tablespace empty_{{.Round}} location '';
drop tablespace empty_{{.Round}};

-- Rewriting these catalogs changes the relation maps. A logical slot makes the
-- server log where each recently changed row went.
{{- $logical := eq (setting "wal_level") "logical"}}
{{- if $logical}}
select pg_create_logical_replication_slot('decoder', 'pgoutput');
{{- end}}
alter table t rename note to remark;
alter table t rename to renamed;
vacuum full pg_class, {{pick "pg_database" "pg_authid"}};
{{- if $logical}}
select pg_drop_replication_slot('decoder');
{{- end}}
