# The agent would notice the change by itself. This waits for it, and fails if the agent refuses it.
# After an upgrade, an old systemd takes some seconds to start the agent again, and 69 means that.
- name: Reload brokerguard
  ansible.builtin.command: /usr/bin/brokerguard reload
  register: brokerguard_reload
  changed_when: true
  until: brokerguard_reload.rc != 69
  retries: 10
  delay: 3
  when: not ansible_check_mode
