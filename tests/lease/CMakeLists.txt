# Exhaustive searches of the Spin models of a pool's leases, which docs/volumes.md describes.

function(add_search model name outcome)
  list(TRANSFORM ARGN PREPEND -D OUTPUT_VARIABLE definitions)
  add_test(NAME model_${model}_${name}
    COMMAND sh ${PROJECT_SOURCE_DIR}/tests/model/check.sh ${outcome} ${definitions})
  set_tests_properties(model_${model}_${name} PROPERTIES LABELS model SKIP_RETURN_CODE 77
    RESOURCE_LOCK model TIMEOUT 400 ENVIRONMENT MODEL=${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml)
endfunction()

add_search(lease three_members nothing MEMBERS=3)
add_search(lease two_members nothing MEMBERS=2 REGAIN)
add_search(lease three_writers nothing MEMBERS=1 WRITERS=3)

# That each check is needed.
foreach(fault NO_WAIT IGNORE_RENEWALS NO_SECOND_LOOK RENEW_AFTER_LAPSE NO_DOUBT START_WITH_HALF)
  string(TOLOWER ${fault} name)
  add_search(lease ${name} two-holders MEMBERS=2 REGAIN ${fault})
endforeach()
add_search(lease clock_after_reading two-holders MEMBERS=3 CLOCK_AFTER_READING)

add_search(ranges three_members nothing MEMBERS=3)
add_search(ranges two_members nothing MEMBERS=2)
add_search(ranges three_writers nothing MEMBERS=1 WRITERS=3)

foreach(fault NO_OVERLAP_CHECK LOOK_BEFORE_RAISING LABEL_BEFORE_LOCK NO_DEPOSING NO_FENCE
    HALF_SUFFICES)
  string(TOLOWER ${fault} name)
  add_search(ranges ${name} two-on-a-range MEMBERS=2 IGNORE_JOURNALS ${fault})
endforeach()
add_search(ranges no_replay unreplayed MEMBERS=1 NO_REPLAY)
add_search(ranges no_settling unreplayed MEMBERS=1 NO_SETTLING)
