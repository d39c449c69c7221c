-- The plan, if it still holds and has tasks left.
SELECT epoch, lower(blocks), upper(blocks), terms
FROM blockhaul_crew JOIN blockhaul_chain USING (epoch) WHERE broken_link IS NULL AND EXISTS (SELECT FROM blockhaul_claims)
