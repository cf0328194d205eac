create sequence s cache {{n 1 5}};
select nextval('s') from generate_series(1, {{n 50 200}});

select setval('s', 5000);
create unlogged sequence u;
select nextval('u'), nextval('s');

alter sequence s restart with 7 increment by 3;
select nextval('s') from generate_series(1, {{n 50 200}});
