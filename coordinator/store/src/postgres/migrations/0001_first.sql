-- In `results`, `record` is the result as farmctl reads it back. `state` holds all else that it
-- reads. The other tables and columns are copies for people, written in the same transaction.

-- One row. A coordinator raises the epoch to lead, and each of its writes is conditional on it.
CREATE TABLE gpufarm.leader (
    epoch bigint NOT NULL,
    since timestamptz NOT NULL,
    address inet
);
INSERT INTO gpufarm.leader VALUES (0, now(), NULL);

-- Rows are rewritten all the time, and room in their own page spares the index.
CREATE TABLE gpufarm.state (
    key bytea PRIMARY KEY,
    value bytea NOT NULL
) WITH (fillfactor = 50);
-- Compressed already.
ALTER TABLE gpufarm.state ALTER value SET STORAGE EXTERNAL;

CREATE TABLE gpufarm.results (
    id bigint PRIMARY KEY,
    run bigint NOT NULL,
    at timestamptz NOT NULL,
    duration_ms bigint NOT NULL,
    round integer NOT NULL,
    attempt integer NOT NULL,
    late boolean NOT NULL,
    node text,
    device text,
    backend text,
    case_name text NOT NULL,
    purpose text NOT NULL,
    outcome text NOT NULL,
    cause text,
    message text NOT NULL,
    metrics jsonb,
    record bytea NOT NULL
);
CREATE INDEX results_by_run ON gpufarm.results (run, id);
CREATE INDEX troubles_by_run ON gpufarm.results (run, id) WHERE outcome NOT IN ('pass', 'unsupported');

CREATE TABLE gpufarm.runs (
    id bigint PRIMARY KEY,
    title text NOT NULL,
    state text NOT NULL,
    verdict text,
    seed numeric(20) NOT NULL,
    nodes integer NOT NULL,
    devices integer NOT NULL,
    counts jsonb NOT NULL,
    created timestamptz NOT NULL,
    ended timestamptz
);

CREATE TABLE gpufarm.nodes (
    name text PRIMARY KEY,
    labels jsonb NOT NULL,
    retired boolean NOT NULL
);

-- Every board that was ever seen, as and where it was seen last.
CREATE TABLE gpufarm.devices (
    id text PRIMARY KEY,
    node text NOT NULL,
    kind text NOT NULL,
    model text NOT NULL,
    pci text,
    serial text,
    driver text NOT NULL,
    vbios text
);

CREATE TABLE gpufarm.events (
    number bigint PRIMARY KEY,
    at timestamptz NOT NULL,
    device text NOT NULL,
    node text NOT NULL,
    kind text NOT NULL,
    message text NOT NULL,
    run bigint
);

CREATE TABLE gpufarm.audit (
    number bigint PRIMARY KEY,
    at timestamptz NOT NULL,
    who text,
    address text NOT NULL,
    act text NOT NULL,
    subject text NOT NULL,
    detail text NOT NULL
);
