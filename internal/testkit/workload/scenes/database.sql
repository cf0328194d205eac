-- The second database takes the first one's id, and so its files' names.
create database first_{{.Round}} oid 900{{.Round}}0 strategy file_copy;
b@first_{{.Round}}> create table t as select generate_series(1, 500) id;
b> create index on t (id);

drop database first_{{.Round}};
create database second_{{.Round}} oid 900{{.Round}}0 strategy wal_log;
{{- if eq (setting "wal_level") "minimal"}}
-- The server neither logs nor syncs the copy then, and a crash would lose it.
checkpoint;
{{- end}}
b@second_{{.Round}}> create table t as select generate_series(1, {{n 100 900}}) id;

create tablespace away_{{.Round}} location '';
alter database second_{{.Round}} set tablespace away_{{.Round}};
b@second_{{.Round}}> delete from t where id % 3 = 0;
b> vacuum (freeze) t;

drop database second_{{.Round}};
{{- if pick true false}}
drop tablespace away_{{.Round}};
{{- end}}
