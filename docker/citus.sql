-- Runs at every start of the `citus` profile. A node that is known already stays as it is.
SELECT citus_set_coordinator_host('citus', 5432);
SELECT citus_add_node('citus-worker-1', 5432);
SELECT citus_add_node('citus-worker-2', 5432);
