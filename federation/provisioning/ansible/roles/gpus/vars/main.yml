---
gpus_seen: "{{ gpus_listed.stdout_lines | select('match', 'GPU ') | list | length }}"
gpus_cuda: "{{ gpus_listed.stdout | default('') | regex_findall('CUDA Version: ([0-9]+)') | first | default(13) }}"
