-- What the demo's cluster did before it was killed. A blank line ends a transaction.
-- The generator looks for the comments that begin with "Backup." and "Accident.".
create table orders (id serial primary key, customer int not null, status text not null, tags text[], note text);
create index on orders (customer);
create index on orders using gin (tags);
create index on orders using brin (id);
insert into orders (customer, status, tags, note)
select n % 500, 'open', array['shelf ' || n % 7], repeat('fragile ', 12) from generate_series(1, 8000) n;

vacuum orders;

-- Backup. It begins with a checkpoint, and all that follows is to be recovered.

insert into orders (customer, status, tags, note)
select n % 500, 'open', array['shelf ' || n % 7], repeat('fragile ', 12) from generate_series(1, 12000) n;

do $$ begin
	for n in 1..3000 loop
		update orders set status = 'shipped' where id = 1 + n * 7919 % 20000;
		commit;
	end loop;
end $$;

-- Accident. Only one of these customers had asked for it.
delete from orders where customer < 25;

vacuum orders;

create table totals as select customer, count(*) as orders from orders group by customer;
create index on totals using hash (customer);

begin;
update orders set status = 'lost' where id < 500;
rollback;

insert into orders (customer, status) values (42, 'the last commit');
