DELETE FROM blockhaul_undecoded WHERE table_name = {name};
DELETE FROM blockhaul_tables WHERE name = {name};
INSERT INTO blockhaul_tables
    (name, definition, columns, start_block, has_factory, loaded, is_configured, is_indexed, is_filtered)
VALUES ({name}, {definition}, {columns}, {start}, {has_factory}, '{{}}', true, false, {is_filtered});
