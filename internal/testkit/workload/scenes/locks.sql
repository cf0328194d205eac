-- Several transactions on one row make multixacts.
create table t (id int primary key, n int);
insert into t select i, 0 from generate_series(1, 300) i;
vacuum (freeze) t;

b> begin; select from t where id <= 100 for share;
c> begin; select from t where id between 50 and 150 for key share;
begin;
do $$ begin
  for i in 1..{{n 30 60}} loop
    begin
      perform from t where id in (i, 50 + i) for share;
    exception when others then raise;
    end;
  end loop; end $$;
update t set n = 1 where id between 120 and 160;
{{pick "commit" "rollback"}};
b> commit;
c> {{pick "commit" "rollback"}};

-- A lock follows an update that is still in progress to the new row version.
vacuum (freeze) t;
b> begin; update t set n = n + 1 where id % {{n 10 20}} = 0;
c> begin; select from t for key share;
b> {{pick "commit" "rollback"}};
c> delete from t where id % 50 = 1; commit;

-- Freezing has to deal with a multixact that has a live member.
b> begin; select from t where id < 40 for key share;
c> begin; select from t where id < 60 for key share;
b> commit;
vacuum (freeze) t;
c> commit;
