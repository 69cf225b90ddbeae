# Copy this file, change it, and pass it as params_file:=FILE. docs/nodes.md lists every parameter.
# What it names wins over the launch file's arguments.
/**/vot_node:
  ros__parameters:
    publish_cloud: false

/**/retrieval_node:
  ros__parameters:
    max_update_rate: 5.0
