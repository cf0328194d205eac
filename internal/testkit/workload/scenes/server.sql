{{- $usual := setting "full_page_writes" -}}
create procedure await_full_page_writes(wanted bool) language plpgsql as $$ begin
  loop checkpoint; exit when (pg_control_checkpoint()).full_page_writes = wanted; end loop; end $$;
alter system set full_page_writes = {{if eq $usual "on"}}off{{else}}on{{end}};
select pg_reload_conf();
call await_full_page_writes(not '{{$usual}}');
alter system reset full_page_writes;
select pg_reload_conf();
call await_full_page_writes('{{$usual}}');

-- Below the default, so that an earlier copy can still serve as a hot standby.
alter system set max_worker_processes = {{n 4 7}};
{{- if pick true false false}}
alter system set track_commit_timestamp = {{if eq (setting "track_commit_timestamp") "on"}}off{{else}}on{{end}};
\restart stop
alter system reset track_commit_timestamp;
{{- end}}
-- The server's own consistency check would refuse a Gist/DELETE record.
\restart {{if setting "wal_consistency_checking"}}stop{{else}}{{pick "stop" "crash"}}{{end}}
