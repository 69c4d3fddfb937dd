# Puts the agent on every host of the group `kafka`. See docs/ansible.md.
- name: Guard the brokers and the controllers
  hosts: kafka
  become: true
  roles:
    - brokerguard
