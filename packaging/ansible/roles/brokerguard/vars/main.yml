brokerguard_is_deb: "{{ ansible_facts.pkg_mgr == 'apt' }}"
brokerguard_deb_architectures: { x86_64: amd64, aarch64: arm64 }
brokerguard_package_name: >-
  {{ 'brokerguard_%s_%s.deb' % (brokerguard_version, brokerguard_deb_architectures[ansible_facts.architecture])
     if brokerguard_is_deb | bool
     else 'brokerguard-%s.%s.rpm' % (brokerguard_version, ansible_facts.architecture) }}
brokerguard_drop_in: /etc/brokerguard/conf.d/50-ansible.toml
