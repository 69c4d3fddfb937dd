- name: Enable and start the agent
  ansible.builtin.systemd:
    name: brokerguard
    enabled: true
    state: started
    daemon_reload: "{{ brokerguard_init is changed }}"

- name: Apply the changes
  ansible.builtin.meta: flush_handlers

# A broker that needs new flags cannot be read until you have restarted it.
- name: Wait until the agent reads the broker
  ansible.builtin.command: /usr/bin/brokerguard status --json
  register: brokerguard_status
  changed_when: false
  until: brokerguard_status.rc == 0 and (brokerguard_status.stdout | from_json).broker.up
  retries: "{{ (brokerguard_wait | int / 3) | round(0, 'ceil') | int }}"
  delay: 3
  when:
    - brokerguard_wait | int > 0 and not ansible_check_mode
    - brokerguard_init is skipped or (brokerguard_init.stdout | from_json).environment | length == 0
