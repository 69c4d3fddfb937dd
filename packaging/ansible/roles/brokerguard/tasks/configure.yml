- name: Copy the secrets and the certificates
  ansible.builtin.copy:
    src: "{{ item.src | default(omit) }}"
    content: "{{ item.content | default(omit) }}"
    dest: /etc/brokerguard/{{ item.name }}
    owner: root
    group: brokerguard
    mode: "0640"
  loop: "{{ brokerguard_files }}"
  no_log: true
  diff: false
  notify: Reload brokerguard

- name: Copy the plugins
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: /etc/brokerguard/plugins/
    owner: root
    group: root
    mode: "0644"
  loop: "{{ brokerguard_plugins }}"
  notify: Reload brokerguard

- name: Look for a config
  ansible.builtin.stat:
    path: /etc/brokerguard/brokerguard.toml
  register: brokerguard_main_config
  changed_when: not brokerguard_main_config.stat.exists

- name: Write the first config, and start secure JMX in the running broker
  ansible.builtin.command:
    argv: "{{ ['/usr/bin/brokerguard', 'init', '--json'] + brokerguard_init_arguments }}"
  register: brokerguard_init
  changed_when: true
  when: brokerguard_main_config is changed and not ansible_check_mode

- name: Say what is left for you to do
  ansible.builtin.debug:
    msg: "{{ plan.notes + plan.steps }}"
  vars:
    plan: "{{ brokerguard_init.stdout | from_json }}"
  when: brokerguard_init is changed and plan.environment | length > 0

# The agent reads a file as soon as it is there, so the new one is first checked in a copy of the folder.
- name: Write the drop-in
  ansible.builtin.copy:
    content: "# Ansible overwrites this file.\n{{ brokerguard_config }}\n"
    dest: "{{ brokerguard_drop_in }}"
    owner: root
    group: brokerguard
    mode: "0640"
    validate: /bin/sh -ec {{ lookup('file', 'validate-drop-in.sh') | quote }} validate %s {{ brokerguard_drop_in }}
  notify: Reload brokerguard
