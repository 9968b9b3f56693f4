CREATE TABLE t(id INTEGER PRIMARY KEY, k INT, name TEXT, v REAL);
WITH RECURSIVE g(i, x, size) AS (
  SELECT 1, seed, size FROM settings
  UNION ALL
  SELECT i + 1, (x * 1103515245 + 12345) % 2147483648, size FROM g WHERE i < size)
INSERT INTO t SELECT i, (x >> 8) % 100, printf('n%08x', x), x / 1e6 FROM g;
CREATE INDEX tk ON t(k, name);

SELECT k, count(*), round(avg(v), 4), min(name) FROM t GROUP BY k ORDER BY 2 DESC, k LIMIT 5;
SELECT count(*) FROM t a JOIN t b ON b.id = a.k + 1 WHERE a.name LIKE '%a%' AND b.v > a.v;
SELECT id, rank() OVER (ORDER BY v DESC) FROM t WHERE k = 7 ORDER BY 2 LIMIT 3;
SELECT json_group_array(name) FROM (SELECT name FROM t ORDER BY name LIMIT 3);
PRAGMA integrity_check;
