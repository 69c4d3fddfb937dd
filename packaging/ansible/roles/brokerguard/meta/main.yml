galaxy_info:
  role_name: brokerguard
  author: brokerguard
  description: Installs, sets up and runs brokerguard beside a Kafka broker, with no restart of the broker
  license: Apache-2.0
  min_ansible_version: "2.14"
dependencies: []
