-- Format 2. Times are microseconds since 1970, for people to read: nothing is decided by them.

-- What clients asked the run to remember, and the versions that wrote it. `value` is JSON.
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- `fields` is the Context or Spec message as a JSON object, so a later release can add fields.
-- `planned` is 1 for a step of a pipeline.
CREATE TABLE contexts (id TEXT PRIMARY KEY, fields TEXT NOT NULL);
CREATE TABLE specs (
    id TEXT PRIMARY KEY, step TEXT NOT NULL, cores INTEGER NOT NULL, memory INTEGER NOT NULL,
    gpus INTEGER NOT NULL, nodes INTEGER NOT NULL, time REAL NOT NULL, planned INTEGER NOT NULL,
    fields TEXT NOT NULL
);

-- What a job is. Kept apart from its state, so that a lease rewrites no payload. `dependant` is 1 if
-- `extra`, which is JSON, names jobs that it waits for.
CREATE TABLE definitions (
    id INTEGER PRIMARY KEY, key BLOB NOT NULL, name TEXT, dependant INTEGER, extra TEXT,
    payload BLOB NOT NULL
);
CREATE INDEX definitions_by_name ON definitions (name) WHERE name IS NOT NULL;
CREATE INDEX dependants ON definitions (dependant) WHERE dependant IS NOT NULL;

-- An index of definitions by key, brought up to date in bulk.
CREATE TABLE keys (key BLOB PRIMARY KEY, job INTEGER NOT NULL) WITHOUT ROWID;
-- One row: `keys` has every job up to this one.
CREATE TABLE keyed (job INTEGER NOT NULL);
INSERT INTO keyed VALUES (0);

-- `state` is waiting, leased (and not known to have started), running, done, failed, cancelled or
-- dropped, which means that the pipeline or the script no longer has it.
-- `tally` is JSON: what the core must not forget about earlier attempts.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, spec TEXT NOT NULL, state TEXT NOT NULL, fence INTEGER NOT NULL,
    attempt INTEGER NOT NULL, worker TEXT, tally TEXT, changed INTEGER NOT NULL
);

-- Every job's story: a row for each attempt that ended, and for each end without an attempt, which
-- has no worker. The last row of a finished job is its outcome.
CREATE TABLE outcomes (
    id INTEGER PRIMARY KEY, job INTEGER NOT NULL, attempt INTEGER NOT NULL, worker TEXT,
    verdict TEXT NOT NULL, start INTEGER NOT NULL, duration INTEGER NOT NULL,
    peak INTEGER NOT NULL, detail TEXT, result BLOB NOT NULL
);
CREATE INDEX outcomes_by_job ON outcomes (job);
CREATE INDEX setbacks ON outcomes (id) WHERE verdict != 'done';

-- What attempts printed. A piece lies at `position` in its epoch's pack, or in `data` if tiny.
CREATE TABLE output (
    job INTEGER NOT NULL, attempt INTEGER NOT NULL, stream INTEGER NOT NULL,
    start INTEGER NOT NULL, size INTEGER NOT NULL, epoch INTEGER, position INTEGER, data BLOB,
    PRIMARY KEY (job, attempt, stream, start)
) WITHOUT ROWID;

-- How many jobs each step has in each state, so that `status` counts no rows.
CREATE TABLE counts (
    step TEXT NOT NULL, state TEXT NOT NULL, jobs INTEGER NOT NULL, UNIQUE (step, state)
);

-- The last batch accepted from each client.
CREATE TABLE clients (id TEXT PRIMARY KEY, batch INTEGER NOT NULL) WITHOUT ROWID;

-- A site that the run has left stays, inactive, since its allocations may need cancelling.
CREATE TABLE sites (
    name TEXT PRIMARY KEY, site TEXT NOT NULL, active INTEGER NOT NULL, trouble TEXT NOT NULL,
    next_try INTEGER
);

-- `state` is asked, queued, running, closing or ended. `nodes` and `size` are JSON.
CREATE TABLE allocations (
    number INTEGER PRIMARY KEY, name TEXT NOT NULL, site TEXT NOT NULL, state TEXT NOT NULL,
    id TEXT NOT NULL, cluster TEXT NOT NULL, said TEXT NOT NULL, expected TEXT NOT NULL,
    nodes TEXT NOT NULL, asked INTEGER NOT NULL, started INTEGER, ended INTEGER, size TEXT
);

-- `hello` is JSON: the worker's latest WorkerHello, less its leases. `state` is connected, silent
-- or gone.
CREATE TABLE workers (
    id TEXT PRIMARY KEY, allocation TEXT NOT NULL, node TEXT NOT NULL, state TEXT NOT NULL,
    said TEXT NOT NULL, hello TEXT NOT NULL, joined INTEGER NOT NULL, ended INTEGER
);

-- What users were told. `kind` is tempfail, site-error, benched, stranded, worker or halt.
CREATE TABLE notices (
    id INTEGER PRIMARY KEY, time INTEGER NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL
);

-- What a finished job read and wrote, as JSON: see `traces.trace`. `summary` is its seal and its
-- two versions, so that a planner can pass over an unchanged job without reading the rest.
CREATE TABLE traces (job INTEGER PRIMARY KEY, summary TEXT NOT NULL, trace TEXT NOT NULL);

-- Attempts that were leased and have not said which files they wrote. `record` is JSON.
CREATE TABLE begun (job INTEGER PRIMARY KEY, record TEXT NOT NULL);

-- Each file that a job wrote, as the job left it. `pattern` is the output that named it, unless
-- that is the path itself. `state` is JSON, and `origin` is one of those in `traces.states`.
CREATE TABLE files (
    path BLOB PRIMARY KEY, job INTEGER NOT NULL, pattern BLOB, origin TEXT NOT NULL,
    state TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX files_by_pattern ON files (pattern) WHERE pattern IS NOT NULL;

-- The outputs that several of a script's jobs declare. They are never cleared.
CREATE TABLE shared (pattern BLOB PRIMARY KEY) WITHOUT ROWID;

-- Files that changed in an output of several jobs while one of them ran, so that it may have written
-- them. `time` is the file's, and `outdated` is one of the values in `ledger.shared`.
CREATE TABLE shared_files (
    path BLOB, job INTEGER, time INTEGER NOT NULL, outdated INTEGER NOT NULL,
    PRIMARY KEY (path, job)
) WITHOUT ROWID;
CREATE INDEX shared_files_by_job ON shared_files (job);

-- Files that a killed attempt may have half written, or a person may have put among its outputs.
-- The doubt is over once a file's modification time is no longer this one.
CREATE TABLE doubtful (path BLOB PRIMARY KEY, time INTEGER NOT NULL) WITHOUT ROWID;

-- Finds the results that lie in blobs, which may have been deleted since.
CREATE INDEX stored ON outcomes (job) WHERE instr(detail, '"blobs"');
