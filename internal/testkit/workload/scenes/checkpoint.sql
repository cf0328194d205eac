checkpoint;

-- A prepared transaction that outlives a checkpoint gets a file.
begin; create table t as select 1 id; prepare transaction 'old {{.Round}}';
checkpoint;
{{pick "commit" "rollback"}} prepared 'old {{.Round}}';
{{- if ne (setting "wal_level") "minimal"}}

select pg_backup_start('workload', true);
select pg_backup_stop(false);
{{- end}}
