# The folder on the control machine with the output of scripts/package. It has no default.
brokerguard_packages: ""
# The version and the revision, as in the names of those files.
brokerguard_version: 0.1.0-1

# More arguments for `brokerguard init`, which runs only on a host that has no config.
brokerguard_init_arguments: []

# TOML for conf.d/50-ansible.toml. Its keys win over those that `init` wrote.
brokerguard_config: ""

# Secrets and certificates for /etc/brokerguard, each with `name` and either `src` or `content`.
brokerguard_files: []

# Your own policies, as paths of .wasm files on the control machine.
brokerguard_plugins: []

# How long to wait for the agent to read the broker, in seconds. With 0, the role does not wait.
brokerguard_wait: 120
