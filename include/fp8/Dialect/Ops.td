//===- Ops.td - All ops of the fp8 dialect -----------------*- tablegen -*-===//

include "fp8/Dialect/LayerOps.td"
include "fp8/Dialect/TransformerOps.td"
include "fp8/Dialect/TrainingOps.td"
include "fp8/Dialect/QuantizationOps.td"
include "fp8/Dialect/DistributionOps.td"
include "fp8/Dialect/KernelOps.td"
