# One more batch for an online learner:  rds-spark online --config conf/online.yaml
# Each key is also a flag, and a flag overrides the file. `rds-spark online --help` lists them all.
input: data/flights           # a path, or table:NAME
where: flight < 300           # this batch's rows; in a schedule, the day's
batch_id: 1                   # its own for each batch, such as ${RUN_DATE}; a retry is not learned again
order_by: [flight]
features: [dep_delay]
label: late
loss: logistic
missing: drop
model: data/late.learner      # created by the first batch, updated by the others, read by predict

# constraint: ball:5          # the regret bound then holds against every model in this set
