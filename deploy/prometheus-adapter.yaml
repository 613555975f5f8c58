# Values for prometheus-adapter's Helm chart: each pod's mean queue time, and zero for an idle pod.
rules:
  custom:
    - seriesQuery: nerite_queue_duration_seconds_count{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ^.*$, as: nerite_mean_queue_seconds}
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(nerite_queue_duration_seconds_sum{<<.LabelMatchers>>}[1m]))
        / clamp_min(sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[1m])), 1e-9)
