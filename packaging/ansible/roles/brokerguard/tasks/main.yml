- name: Check the variables and the host
  ansible.builtin.assert:
    that:
      - brokerguard_packages | length > 0
      - ansible_facts.architecture in brokerguard_deb_architectures
    fail_msg: Set brokerguard_packages to the folder with the packages. The host must be x86_64 or aarch64.
    quiet: true

- name: Install the package
  ansible.builtin.import_tasks: install.yml

# In check mode, a new host has no program, user or folder that the other tasks could look at.
- name: Set up and run the agent
  when: not ansible_check_mode or brokerguard_installed.rc == 0
  block:
    - name: Write the config
      ansible.builtin.import_tasks: configure.yml

    - name: Run the service
      ansible.builtin.import_tasks: run.yml
