fp8_add_library(fp8-dialect
  Dialect/Analysis.cpp
  Dialect/Builders.cpp
  Dialect/Dialect.cpp
  Dialect/DimTrace.cpp
  Dialect/DistributionOps.cpp
  Dialect/KernelOps.cpp
  Dialect/LayerOps.cpp
  Dialect/Mesh.cpp
  Dialect/Options.cpp
  Dialect/Program.cpp
  Dialect/QuantizationOps.cpp
  Dialect/Sharding.cpp
  Dialect/ShardingRule.cpp
  Dialect/Stages.cpp
  Dialect/TrainingOps.cpp
  Dialect/TransformerOps.cpp
  LIBRARIES fp8-schema)

fp8_add_library(fp8-cost
  Cost/Arrangements.cpp
  Cost/Forecast.cpp
  Cost/Layers.cpp
  Cost/Lifetimes.cpp
  Cost/Machine.cpp
  Cost/Stopwatch.cpp
  LIBRARIES fp8-dialect)

# A stage depends on those two, and on no other stage.
fp8_add_library(fp8-raise
  Raise/Arithmetic.cpp
  Raise/CheckInput.cpp
  Raise/Dropout.cpp
  Raise/Normalize.cpp
  Raise/RaiseLinears.cpp
  Raise/Supported.cpp
  LIBRARIES fp8-dialect)

fp8_add_library(fp8-stages
  Stages/Balance.cpp
  Stages/CutStages.cpp
  Stages/Handoffs.cpp
  Stages/JoinStages.cpp
  Stages/SplitStages.cpp
  LIBRARIES fp8-dialect)

fp8_add_library(fp8-autodiff
  Autodiff/AddOptimizer.cpp
  Autodiff/Derivatives.cpp
  Autodiff/Differentiate.cpp
  Autodiff/MixPrecision.cpp
  Autodiff/Replay.cpp
  Autodiff/Rules.cpp
  Autodiff/Scatter.cpp
  Autodiff/Structured.cpp
  Autodiff/Tape.cpp
  Autodiff/UpdateRules.cpp
  Autodiff/Verdict.cpp
  LIBRARIES fp8-dialect)

fp8_add_library(fp8-quantize
  Quantize/History.cpp
  Quantize/Quantize.cpp
  Quantize/Recipe.cpp
  Quantize/Remake.cpp
  Quantize/StoredWeights.cpp
  LIBRARIES fp8-dialect)

fp8_add_library(fp8-parallel
  Parallel/CastBeforeGather.cpp
  Parallel/ChooseWires.cpp
  Parallel/DeclareMesh.cpp
  Parallel/DeferredSums.cpp
  Parallel/FormReduceScatters.cpp
  Parallel/LayerShardings.cpp
  Parallel/Layout.cpp
  Parallel/Localize.cpp
  Parallel/MergeCollectives.cpp
  Parallel/Partition.cpp
  Parallel/Plan.cpp
  Parallel/Propagate.cpp
  Parallel/Reshard.cpp
  Parallel/ShardWeights.cpp
  Parallel/SplitBackward.cpp
  Parallel/StateShardings.cpp
  Parallel/Styles.cpp
  Parallel/Timetable.cpp
  Parallel/UnrollMicrobatches.cpp
  LIBRARIES fp8-dialect)

fp8_add_library(fp8-fusion
  Fusion/Buffers.cpp
  Fusion/CarryMaxima.cpp
  Fusion/ChooseInlined.cpp
  Fusion/ChooseRows.cpp
  Fusion/CpuMatmuls.cpp
  Fusion/CudnnAttention.cpp
  Fusion/CutCollectives.cpp
  Fusion/ExpandAttention.cpp
  Fusion/FormBatchMatmuls.cpp
  Fusion/FormKernels.cpp
  Fusion/GpuDecode.cpp
  Fusion/GpuMatmuls.cpp
  Fusion/HoistFrozen.cpp
  Fusion/HoistTransposes.cpp
  Fusion/IndexSpace.cpp
  Fusion/InPlace.cpp
  Fusion/JoinMatmuls.cpp
  Fusion/KeepAttention.cpp
  Fusion/KernelBuilder.cpp
  Fusion/LegalizeCollectives.cpp
  Fusion/LegalizeMatmuls.cpp
  Fusion/LowerDataMovement.cpp
  Fusion/LowerQuantization.cpp
  Fusion/LowerToGeneric.cpp
  Fusion/LowerWires.cpp
  Fusion/Matmuls.cpp
  Fusion/PlainAttention.cpp
  Fusion/PlanFusions.cpp
  Fusion/Reduction.cpp
  Fusion/Root.cpp
  Fusion/SinkTransposes.cpp
  Fusion/SplitReductions.cpp
  LIBRARIES fp8-cost)

fp8_add_library(fp8-schedule
  Schedule/InsertWaits.cpp
  Schedule/Overlap.cpp
  Schedule/PlaceResults.cpp
  Schedule/PlanMemory.cpp
  LIBRARIES fp8-cost)

fp8_add_library(fp8-codegen
  Codegen/Backend.cpp
  Codegen/CPU/Float8.cpp
  Codegen/CPU/GenerateCpuCode.cpp
  Codegen/CPU/MapToCpu.cpp
  Codegen/ExpandNarrowFloats.cpp
  Codegen/GPU/Cooperate.cpp
  Codegen/GPU/Float8.cpp
  Codegen/GPU/GenerateGpuCode.cpp
  Codegen/GPU/MapToGpu.cpp
  Codegen/Rows.cpp
  Codegen/Widen.cpp
  LIBRARIES fp8-dialect lldELF lldCommon)
find_library(FP8_LIBM libm.so.6 REQUIRED)
find_library(FP8_LIBC libc.so.6 REQUIRED)
target_compile_definitions(fp8-codegen PRIVATE
  FP8_LIBM="${FP8_LIBM}" FP8_LIBC="${FP8_LIBC}" FP8_LIBDEVICE="${FP8_LIBDEVICE}")

# The report's page, as string literals.
foreach(part Report.css Report.html Report.js ReportCharts.js ReportTables.js)
  set(literal ${PROJECT_BINARY_DIR}/include/fp8/${part}.inc)
  add_custom_command(
    OUTPUT ${literal}
    COMMAND ${CMAKE_COMMAND} -DINPUT=${CMAKE_CURRENT_SOURCE_DIR}/Pipelines/${part}
            -DOUTPUT=${literal} -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    DEPENDS Pipelines/${part})
  list(APPEND report_page ${literal})
endforeach()

fp8_add_library(fp8-pipelines
  Pipelines/ChooseArrangement.cpp
  Pipelines/Compile.cpp
  Pipelines/Fingerprint.cpp
  Pipelines/Pipelines.cpp
  Pipelines/ReadInput.cpp
  Pipelines/Report.cpp
  Pipelines/ReportPage.cpp ${report_page}
  Pipelines/ReportForecast.cpp
  Pipelines/RunStages.cpp
  Pipelines/Serialize.cpp
  Pipelines/SerializeFile.cpp
  Pipelines/SerializeSteps.cpp
  Pipelines/StackGuard.cpp
  Pipelines/TensorTable.cpp
  Pipelines/WriteFiles.cpp
  LIBRARIES fp8-raise fp8-stages fp8-autodiff fp8-quantize fp8-parallel fp8-fusion
            fp8-schedule fp8-codegen)
