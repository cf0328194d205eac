-- Strings with long shared prefixes make the radix tree split its inner tuples
-- and add nodes to them, until they no longer fit their pages.
create function word(length int) returns text language sql volatile
  return (select string_agg(chr(33 + (random() ^ 3 * 90)::int), '') from generate_series(1, length));
create table words (id int, word text collate "C");
create index on words using spgist (word);
insert into words select i, repeat('p', 300) || word(3) || repeat('s', 100) from generate_series(1, {{n 300 500}}) i;

insert into words select i, repeat('p', (random() * 300)::int) || word(2) || repeat('s', 300) from generate_series(1, {{n 300 500}}) i;

insert into words select i, chr(40 + i % 14) || repeat('q', 1500) || word(2) || repeat('t', 400) from generate_series(1, {{n 400 500}}) i;

delete from words where id % 4 > 0 and id % 14 < 9;
vacuum (index_cleanup on) words;

insert into words select i, repeat('p', 300) || word(3) from generate_series(1, {{n 200 300}}) i;
vacuum (index_cleanup on) words;

-- The root is a leaf at first.
create table few (id int, p point);
create index on few using spgist (p);
insert into few select i, point(random(), random()) from generate_series(1, 60) i;
delete from few where id % {{n 2 40}} = 0;
vacuum (index_cleanup on) few;

-- Nulls have a tree of their own.
create table points (id int, p point);
create index on points using spgist (p) include (id);
insert into points select i, case when i % 3 > 0 then point(random(), random()) end from generate_series(1, {{n 1200 1600}}) i;

delete from points where p[0] < 0.5 or id % 5 = 0;
vacuum (index_cleanup on) points;
insert into points select i, point(random(), random()) from generate_series(1, {{n 200 400}}) i;

-- Chains die, short strings fill their pages, and long ones revive them elsewhere.
create table revived (word text collate "C");
create index on revived using spgist (word);
insert into revived select chr(40 + i % 60) || word(40) from generate_series(1, 400) i;
delete from revived where ascii(word) % 2 = 0;
vacuum (index_cleanup on) revived;
insert into revived select chr(41 + i % 30 * 2) || word(40) from generate_series(1, 300) i;
insert into revived select chr(40 + i * 2) || word(1200) from generate_series(0, 29) i;
