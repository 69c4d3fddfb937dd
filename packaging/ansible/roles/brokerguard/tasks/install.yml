# A deb that was removed, and not purged, still has a version.
- name: Ask which version is installed
  ansible.builtin.command:
    argv: "{{ dpkg if brokerguard_is_deb | bool else rpm }}"
  vars:
    dpkg: [dpkg-query, --show, "--showformat=${Version} ${db:Status-Status}", brokerguard]
    rpm: [rpm, --query, "--queryformat=%{VERSION}-%{RELEASE} installed", brokerguard]
  register: brokerguard_installed
  check_mode: false
  changed_when: brokerguard_installed.stdout != brokerguard_version ~ ' installed'
  failed_when: false

# The package itself restarts an agent that runs, and leaves its actions in force.
- name: Install another version
  when: brokerguard_installed is changed and not ansible_check_mode
  block:
    - name: Make a folder for the package
      ansible.builtin.tempfile:
        state: directory
      register: brokerguard_upload

    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ brokerguard_packages }}/{{ brokerguard_package_name }}"
        dest: "{{ brokerguard_upload.path }}/"
        mode: "0644"

    - name: Install the deb
      ansible.builtin.apt:
        deb: "{{ brokerguard_upload.path }}/{{ brokerguard_package_name }}"
        allow_downgrade: true
      when: brokerguard_is_deb | bool

    # It needs nothing from a repository, and the dnf module needs the system's own Python.
    - name: Install the rpm
      ansible.builtin.command:
        argv: [rpm, --upgrade, --oldpackage, "{{ brokerguard_upload.path }}/{{ brokerguard_package_name }}"]
      changed_when: true
      when: not brokerguard_is_deb | bool
  always:
    - name: Remove the copy
      ansible.builtin.file:
        path: "{{ brokerguard_upload.path }}"
        state: absent
      when: brokerguard_upload.path is defined
