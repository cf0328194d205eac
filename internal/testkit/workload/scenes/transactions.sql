create table t (id int, note text);

-- More subtransactions than a session keeps track of, some of them undone.
do $$ begin
  for i in 1..{{n 100 200}} loop
    begin
      insert into t values (i, 'sub');
      if i % 7 = 0 then raise exception 'undo'; end if;
    exception when raise_exception then null;
    end;
  end loop; end $$;

begin;
insert into t values (0, 'kept');
savepoint s;
create table undone as select generate_series(1, 300) id;
rollback to s;
create table kept (id int primary key);
commit;

begin; insert into t values (1, 'prepared'); savepoint s; drop table kept; prepare transaction 'first {{.Round}}';
begin; create table never as select 1 id; prepare transaction 'second {{.Round}}';
commit prepared 'first {{.Round}}';
rollback prepared 'second {{.Round}}';

select pg_replication_origin_create('upstream {{.Round}}'), pg_replication_origin_create('gone {{.Round}}');
select pg_replication_origin_advance('gone {{.Round}}', '1/1'), pg_replication_origin_advance('upstream {{.Round}}', '2/0');
b> select pg_replication_origin_session_setup('upstream {{.Round}}');
b> begin; select pg_replication_origin_xact_setup('2/{{n 100 199}}', '2020-01-01 00:00+00'); insert into t values (2, 'applied'); commit;
b> begin; select pg_replication_origin_xact_setup('2/{{n 200 299}}', '2020-01-02 00:00+00'); insert into t values (3, 'applied');
  prepare transaction 'third {{.Round}}';
b> {{pick "commit" "rollback"}} prepared 'third {{.Round}}';
select pg_replication_origin_drop('gone {{.Round}}');

select pg_logical_emit_message(true, 'workload', 'short'), pg_logical_emit_message(false, 'workload', repeat('long', {{n 1000 30000}}));
{{- if ne (setting "wal_level") "minimal"}}
select pg_create_restore_point('point {{.Round}}');
{{- end}}
select pg_switch_wal();

-- Enough transactions to start new segments of the commit log and of the
-- commit timestamps. Freezing every database then removes the old ones.
do $$ begin
  for i in 1..{{n 1000 1300}} loop
    perform pg_current_xact_id();
    if i % 11 = 0 then rollback; else commit; end if;
  end loop; end $$;

alter database template0 allow_connections true;
b@template0> vacuum (freeze);
c@template1> vacuum (freeze);
alter database template0 allow_connections false;
vacuum (freeze);
