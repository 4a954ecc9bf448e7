-- No table changes. Its number keeps an earlier coordinator from the records of format 2.
COMMENT ON TABLE gpufarm.migrations IS 'The versions of the schema and of its records';
