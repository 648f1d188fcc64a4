"""`compare --in-job`: switch among sets of rules between the steps of one start of a job."""
