-- pgvector's and PostGIS's types: the edges first, then seeded random values.
select setseed(0.5);
create extension vector; create extension postgis;
create function floats(n int, digits int) returns real[] language sql as $$
  select array_agg(((random() - 0.5) * 10 ^ floor((random() * 2 - 1) * digits))::real) from generate_series(1, n) $$;

create table vectors (v vector, h halfvec, s sparsevec, vs vector[]);
insert into vectors values ('[0,-0,1e-45,3.4028235e38,100000,1e6,0.0001]', '[0,-0,65504,6e-8,6.1e-5,-0.333]', '{}/1', '{"[1,2]",NULL}'),
  ('[1]', '[1]', '{1:1,1000000000:-2.5}/1000000000', '{}'), (floats(16000, 3), floats(16000, 3), floats(1000, 3), null);
insert into vectors select floats(n, 30), floats(n, 5), array[0]::real[] || floats(n, 30), array[floats(2, 1)::vector] from generate_series(1, 100) n;

create table sketches as select unnest(array[
  'POINT(1 2)', 'POINT EMPTY', 'LINESTRING(0 0,1 1)', 'LINESTRING(0 0,1 1,2 0.1)', 'LINESTRING EMPTY', 'POLYGON EMPTY', 'POLYGON((0 0,9 0,9 9,0 0))',
  'POLYGON((0 0,9 0,9 9,0 0),(5 1,6 1,6 2,5 1))', 'POLYGON((0 0,9 0,9 9,0 0),(5 1,6 1,6 2,5 1),(7 1,8 1,8 2,7 1))',
  'MULTIPOINT(1 2)', 'MULTIPOINT(1 2,EMPTY,3 4)', 'MULTIPOINT(EMPTY)', 'MULTIPOINT EMPTY', 'MULTILINESTRING((0 0,1 1),EMPTY)', 'MULTIPOLYGON(((0 0,9 0,9 9,0 0)),EMPTY)',
  'GEOMETRYCOLLECTION EMPTY', 'GEOMETRYCOLLECTION(POINT EMPTY,POLYGON EMPTY)', 'GEOMETRYCOLLECTION(POINT(1 2),GEOMETRYCOLLECTION(POLYGON((0 0,9 0,9 9,0 0)),LINESTRING(0 0,1 1)))',
  'CIRCULARSTRING(0 0,1 1,2 0)', 'CIRCULARSTRING EMPTY', 'COMPOUNDCURVE(CIRCULARSTRING(0 0,1 1,2 0),(2 0,3 3))', 'COMPOUNDCURVE EMPTY',
  'CURVEPOLYGON(CIRCULARSTRING(0 0,4 0,0 0),(1 0,2 0,2 1,1 0))', 'CURVEPOLYGON EMPTY', 'MULTICURVE((0 0,1 1),CIRCULARSTRING(0 0,1 1,2 0))',
  'MULTISURFACE(CURVEPOLYGON(CIRCULARSTRING(0 0,4 0,0 0)),((0 0,9 0,9 9,0 0)))', 'TRIANGLE((0 0,9 0,9 9,0 0))', 'TRIANGLE EMPTY', 'TIN(((0 0,9 0,9 9,0 0)))', 'TIN EMPTY',
  'POLYHEDRALSURFACE(((0 0,9 0,9 9,0 0)),((0 0,0 9,9 9,0 0)))', 'POLYHEDRALSURFACE EMPTY'])::geometry g;
create table geometries (g geometry, place geography, gs geometry[]);
insert into geometries select shape, case when srid <= 4326 and geometrytype(shape) ~ '^((MULTI)?(POINT|LINESTRING|POLYGON)|GEOMETRYCOLLECTION)M?$'
    then shape::geography end, array[shape, null, shape]
  from sketches s, unnest(array[s.g, st_force3dz(s.g, 3), st_force3dm(s.g, 4), st_force4d(s.g, 5, 6)]) f, unnest(array[0, 4326, 998999]) srid,
    unnest(array[st_setsrid(f, srid), postgis_addbbox(st_setsrid(f, srid)), postgis_dropbbox(st_setsrid(f, srid))]) v (shape);
insert into geometries (g) select st_buffer(st_point(random(), random(), 3857), 10, n) from unnest(array[1, 30, 3000]) n;
