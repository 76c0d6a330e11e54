# scripts/generate-manifests.py makes this from deploy/crds/addresspools.yaml. Edit that file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addresspools.nodegate.dev
spec:
  group: nodegate.dev
  scope: Cluster
  names:
    kind: AddressPool
    listKind: AddressPoolList
    plural: addresspools
    singular: addresspool
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Addresses, type: string, jsonPath: .spec.addresses}
        - {name: Modes, type: string, jsonPath: .spec.modes}
        - {name: Auto-assign, type: boolean, jsonPath: .spec.autoAssign}
        - {name: Used, type: integer, jsonPath: .status.used}
        - {name: Free, type: integer, jsonPath: .status.free}
        - {name: Free-IPv4, type: integer, jsonPath: .status.freeIPv4}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Virtual IPs that nodegate may give to LoadBalancer Services, and how it announces them.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [addresses]
              properties:
                addresses:
                  description: Each is a CIDR, a range FIRST-LAST, or one address.
                  type: array
                  minItems: 1
                  maxItems: 1024
                  items:
                    type: string
                    maxLength: 128
                    pattern: '^ *[0-9A-Fa-f]*[.:][0-9A-Fa-f.:]+(/[0-9]+| *- *[0-9A-Fa-f.:]+)? *$'
                autoAssign:
                  description: Whether a new Service that asks for no pool and no address may get one of these.
                  type: boolean
                  default: true
                avoidBuggyIPs:
                  description: Give out no IPv4 address that ends in .0 or .255.
                  type: boolean
                priority:
                  description: Pools with a lower number are tried first, and those with none last.
                  type: integer
                  format: int64
                modes:
                  description: >-
                    Layer2 has one node answer ARP and neighbour discovery. Routed has every serving node keep a route
                    for a routing daemon to export.
                  type: array
                  minItems: 1
                  x-kubernetes-list-type: set
                  items: {type: string, enum: [Layer2, Routed]}
                  default: [Layer2]
                interfaces:
                  description: >-
                    The interfaces on which a node may answer in Layer2 mode. By default it is the one that is on the
                    address's network.
                  type: array
                  maxItems: 64
                  items: {type: string, pattern: '^[^\s/:]{1,15}$'}
                nodeSelectors:
                  description: The nodes that may announce the addresses. Any selector may match. By default, all.
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    properties: &selector
                      matchLabels:
                        type: object
                        additionalProperties: {type: string, maxLength: 63}
                      matchExpressions:
                        type: array
                        maxItems: 64
                        items:
                          type: object
                          required: [key, operator]
                          properties:
                            key: {type: string, minLength: 1, maxLength: 317}
                            operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                            values:
                              type: array
                              items: {type: string, maxLength: 63}
                          x-kubernetes-validations:
                            - rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                              message: In and NotIn need values, and the other operators take none
                namespaceSelectors:
                  description: The namespaces whose Services may draw. Any selector may match. By default, all.
                  type: array
                  maxItems: 64
                  items: {type: object, properties: *selector}
                serviceSelectors:
                  description: The Services that may draw, in those namespaces. Any selector may match. By default, all.
                  type: array
                  maxItems: 64
                  items: {type: object, properties: *selector}
            status:
              type: object
              properties:
                used:
                  description: The addresses that Services have, of both families.
                  type: integer
                  format: int64
                free:
                  description: The addresses that can still be given out. The count stops at 2^53 - 1.
                  type: integer
                  format: int64
                freeIPv4:
                  description: Those of the free addresses that are IPv4.
                  type: integer
                  format: int64
                conditions:
                  description: Ready is False for a bad range or selector, and for an overlap with an older pool.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
