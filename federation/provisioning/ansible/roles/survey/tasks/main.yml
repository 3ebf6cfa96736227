---
- name: Look at the host
  ansible.builtin.raw: "sh -c {{ lookup('ansible.builtin.file', 'survey.sh') | quote }}"
  register: survey_output
  check_mode: false
  changed_when: false

- name: Note what it is
  ansible.builtin.set_fact:
    found: "{{ dict(survey_output.stdout | regex_findall('moorage:(\\w+)=(\\S*)')) }}"  # noqa: var-naming[no-role-prefix]

- name: Check that the host can join
  ansible.builtin.assert:
    that: survey_objections | selectattr('holds') | list == []
    fail_msg: "{{ survey_objections | selectattr('holds') | map(attribute='why') | join(' ') }}"
    quiet: true

# Without Python, a plan can look no closer.
- name: Set up the bare host
  ansible.builtin.debug:
    msg: Install {{ survey_python }}. {{ survey_steps | selectattr('holds') | map(attribute='step') | join('. ') }}.
  when: ansible_check_mode and found.python == ''
  changed_when: true

- name: Install Python
  ansible.builtin.raw: >-
    {% if family == 'apt' %}
    apt-get -q update && DEBIAN_FRONTEND=noninteractive
    apt-get -qy -o DPkg::Lock::Timeout=300 --no-install-recommends install python3 python3-apt
    {% else %}
    dnf -qy install {{ survey_python }}
    {% endif %}
  when: found.python == '' and not ansible_check_mode
  changed_when: true

- name: Go on to the hosts that can be worked on
  when: found.python != '' or not ansible_check_mode
  block:
    - name: Choose its Python
      ansible.builtin.set_fact:
        ansible_python_interpreter: "{{ found.python or '/usr/bin/' ~ survey_python }}"  # noqa: var-naming[no-role-prefix]

    - name: Find its service manager
      ansible.builtin.setup:
        gather_subset: ["!all", "!min", service_mgr]

    - name: Count it in
      ansible.builtin.group_by:
        key: surveyed
      changed_when: false
