-- Leads from format 1 to format 2. `schema.sql` explains the tables.
-- Format 1 stored a Context or a Spec as a frame, which `fields_of` turns into a JSON object.

ALTER TABLE contexts RENAME TO framed_contexts;
CREATE TABLE contexts (id TEXT PRIMARY KEY, fields TEXT NOT NULL);
INSERT INTO contexts SELECT id, fields_of(frame) FROM framed_contexts;
DROP TABLE framed_contexts;

ALTER TABLE specs RENAME TO framed_specs;
CREATE TABLE specs (
    id TEXT PRIMARY KEY, step TEXT NOT NULL, cores INTEGER NOT NULL, memory INTEGER NOT NULL,
    gpus INTEGER NOT NULL, nodes INTEGER NOT NULL, time REAL NOT NULL, planned INTEGER NOT NULL,
    fields TEXT NOT NULL
);
INSERT INTO specs SELECT id, step, cores, memory, gpus, nodes, time, 0, fields_of(frame)
    FROM framed_specs;
UPDATE specs SET planned = json_extract(fields, '$.shell') > json_extract(fields, '$.capture');
DROP TABLE framed_specs;

CREATE TABLE traces (job INTEGER PRIMARY KEY, summary TEXT NOT NULL, trace TEXT NOT NULL);

CREATE TABLE begun (job INTEGER PRIMARY KEY, record TEXT NOT NULL);

CREATE TABLE files (
    path BLOB PRIMARY KEY, job INTEGER NOT NULL, pattern BLOB, origin TEXT NOT NULL,
    state TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX files_by_pattern ON files (pattern) WHERE pattern IS NOT NULL;

CREATE TABLE shared (pattern BLOB PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE shared_files (
    path BLOB, job INTEGER, time INTEGER NOT NULL, outdated INTEGER NOT NULL,
    PRIMARY KEY (path, job)
) WITHOUT ROWID;
CREATE INDEX shared_files_by_job ON shared_files (job);

CREATE TABLE doubtful (path BLOB PRIMARY KEY, time INTEGER NOT NULL) WITHOUT ROWID;

CREATE INDEX stored ON outcomes (job) WHERE instr(detail, '"blobs"');

-- Jobs up to this one are judged once by format 1's rule.
INSERT INTO facts SELECT 'format 1', json_quote(CAST(coalesce(max(id), 0) AS TEXT)) FROM jobs;

ALTER TABLE allocations ADD COLUMN size TEXT;

-- Format 1 knew which paths a job's outputs matched, and when it ended, but not their sizes.
INSERT OR REPLACE INTO files
SELECT CAST(path.value AS BLOB), job, NULL,
    CASE WHEN EXISTS (
        SELECT 1 FROM json_each(extra, '$.inputs') AS input
        WHERE input.value = path.value OR path.value GLOB input.value
    ) THEN 'edited' ELSE 'overwritten' END,
    json_array(NULL, (start + duration + 1000000) * 1000, 0, '')
FROM outcomes CROSS JOIN definitions ON definitions.id = job
    CROSS JOIN json_each(detail, '$.outputs') AS path
WHERE verdict = 'done' AND detail IS NOT NULL ORDER BY outcomes.id;
