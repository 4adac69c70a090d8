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
foreach(fault NO_WAIT IGNORE_RENEWALS NO_SECOND_LOOK RENEW_AFTER_LAPSE NO_DOUBT TRUST_UNFLUSHED
    START_WITH_HALF)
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

add_search(journals added nothing)
add_search(journals no_old_count two-with-the-lock NO_OLD_COUNT)

add_search(successors three nothing)
add_search(successors no_giving_way deadlock NO_GIVING_WAY)

add_search(losses three_writers nothing)
add_search(losses no_replanning too-many-stale NO_REPLANNING)
add_search(losses leave_at_once taken-back-early LEAVE_AT_ONCE)
add_search(losses release_at_once taken-back-early RELEASE_AT_ONCE)

add_search(voters changed nothing)
foreach(fault NO_OLD_QUORUM NO_ORDER ANY_HALF ALL_VOTES_AT_ONCE NO_DISMISSAL LOST_MEMBER_VOTES)
  string(TOLOWER ${fault} name)
  add_search(voters ${name} two-quorums ${fault})
endforeach()
