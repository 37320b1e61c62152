self-hosted-runner:
  labels: [lab, orin-nano-super, agx-orin-64gb]
