# What a camera worn on the chest sees of daily life. Every prompt is completed as "a photo of ...".
#
#   words    in a topic, or in a place's name, these call up the concept; * stands for any ending
#   prompts  the wearer's own view first, then the scene as anyone would photograph it
#   any      narrower concepts that count as this one
#   also     concepts that can be true at the same time, and so are no rivals
#   at       log-odds added at home, at work, or away (any other named place)
#   moving   log-odds added for the logged movement; without it, vehicles and running count against
#   hours    when it usually happens
#   music, pulse   log-odds added when music plays, and for each deviation of heart rate above the usual
activities:
  eating:
    words: [eat*, ate, meal*, dining, snack*, breakfast, lunch*, dinner*, supper]
    prompts: [a plate of food on a table in front of me, my hands holding a knife and fork over a meal, a hand holding a sandwich, a bowl of food with a spoon]
    also: [drinking, socialising, watching tv, using a phone, using a computer]
  drinking:
    words: [drink*, drank, coffee, tea, beer*, wine, juice]
    prompts: [my hand holding a cup of coffee, a mug on a table in front of me, a glass of beer or wine on a table, a hand holding a bottle of drink]
    also: [eating, socialising, watching tv, using a computer, working, meeting, reading]
  cooking:
    words: [cook*, prepar* meal*, prepar* food, prepar* breakfast, prepar* lunch, prepar* dinner, making food, making breakfast, making lunch, making dinner, meal preparation, food preparation, baking]
    prompts: [my hands chopping food on a kitchen counter, a pan on a stove seen from above, an open fridge full of food, a kitchen with a stove and cupboards]
    also: [washing dishes]
    at: {home: 0.5, work: -1, away: -1.5}
  washing dishes:
    words: [wash* dish*, washing up, doing dishes, dishwash*]
    prompts: [my hands washing dishes in a kitchen sink, an open dishwasher with plates]
    also: [cooking, cleaning]
  cleaning:
    words: [clean*, housework, chore*, vacuum*, tidy*, laundry, ironing]
    prompts: [a vacuum cleaner on the floor in front of me, my hands putting clothes into a washing machine, an ironing board with a shirt]
    also: [washing dishes]
    at: {home: 0.5, work: -1.5, away: -1.5}
  personal care:
    words: [brush* teeth, teeth, shav*, groom*, hygiene, wash* hand*, shower*, getting dressed, dressing]
    prompts: [a person in a bathroom mirror, my hands under the tap of a washbasin, a hand holding a toothbrush]
  using a computer:
    words: [computer*, laptop*, desktop, typing, programming, coding, email*, screen]
    prompts: [my hands typing on a laptop keyboard, a computer monitor in front of me, a laptop screen with text and windows]
    also: [working, drinking, eating, reading, meeting, watching tv]
  working:
    words: [working, worked, office work, desk work, study*]
    prompts: [a computer monitor and keyboard on my desk, my hands on a laptop at a desk, an office desk with papers and a computer, an office workspace with a chair]
    also: [using a computer, meeting, reading, writing, drinking, using a phone, presenting]
    at: {work: 0.7, home: -0.7}
  meeting:
    words: [meeting*]
    prompts: [colleagues sitting around a meeting table, a person facing me across an office table, people with laptops in a conference room]
    also: [working, socialising, using a computer, writing, drinking]
    at: {work: 0.5, home: -2}
  presenting:
    words: [lectur*, teach*, presenting, presentation*, giving talk, speech]
    prompts: [a seated audience looking at me from rows of desks, students in a lecture hall seen from the front, a projector screen with slides]
    also: [working, meeting]
    at: {home: -3}
  socialising:
    words: [sociali*, social, friend*, chat*, talking, conversation*, party, interact*]
    prompts: [a smiling person talking to me across a table, a group of friends sitting together, people standing close and chatting]
    also: [eating, drinking, meeting, walking]
  watching tv:
    words: [tv, television, watch* film*, watch* movie*, netflix]
    prompts: [a television showing a programme, a tv screen seen from a sofa, a living room with a television]
    also: [resting, eating, drinking, using a phone, using a computer, playing games]
    at: {home: 0.5, work: -2, away: -1}
  using a phone:
    words: [phone*, smartphone*, mobile, texting, tablet]
    prompts: [my hand holding a smartphone, a close view of a phone screen, my hands holding a tablet]
    also: [riding public transport, driving, flying, resting, walking, watching tv, eating, working]
    moving: {}
  reading:
    words: [read, reading, book, books, newspaper*, magazine*]
    prompts: [my hands holding an open book, a printed page of text in my hands, an open newspaper]
    also: [working, resting, riding public transport, flying, writing]
    moving: {}
  writing:
    words: [writ*, wrote, notes, drawing, whiteboard]
    prompts: [my hand writing with a pen in a notebook, a whiteboard covered in writing]
    also: [working, meeting, reading]
  shopping:
    words: [shopping, shopped, buying, bought, purchas*]
    prompts: [shelves full of products in a shop aisle, a shopping trolley in front of me, racks of clothes in a shop, a shop checkout counter]
    also: [walking, paying]
    at: {away: 0.5, home: -3, work: -2}
  paying:
    words: [pay, paying, paid, credit card, debit card, cash, atm, checkout]
    prompts: [my hand holding a bank card at a card reader, a cashier behind a till, a cash machine]
    also: [shopping]
    at: {home: -3}
  driving:
    words: [driv*, drove]
    prompts: [my hands on a steering wheel, the road seen through a car windscreen, a car dashboard, a highway with traffic ahead]
    at: {home: -2, work: -2, away: -1}
    moving: {transport: 1.5, walking: -2, running: -3, airplane: -3}
  riding public transport:
    words: [public transport*, passenger, bus, buses, train, trains, tram*, metro, subway, taxi]
    prompts: [the seats and handrails inside a bus, passengers inside a train carriage, the back of a taxi's front seat]
    also: [using a phone, reading]
    at: {home: -3, work: -3}
    moving: {transport: 1, walking: -1, running: -3, airplane: -2}
  flying:
    words: [fly, flying, flew, flight*]
    prompts: [the back of an airplane seat with a tray table, clouds and a wing through an airplane window]
    also: [using a phone, reading, eating, using a computer]
    at: {home: -4, work: -4}
    moving: {airplane: 4, transport: 0, walking: -1, running: -3}
  walking:
    words: [walk*, stroll*, hiking, hike*, on foot]
    prompts: [a pavement ahead of me, a footpath through a park, a street with buildings and pedestrians, a long corridor ahead]
    also: [shopping, socialising, using a phone, exercising]
    at: {home: -1.5, work: -1}
    moving: {walking: 2, transport: -2.5, airplane: -3}
  cycling:
    words: [cycl*, bicycle*, bike*, biking]
    prompts: [my hands on bicycle handlebars]
    also: [exercising]
    moving: {cycling: 3, airplane: -3}
  exercising:
    words: [exercis*, sport*, running, jog*, workout*, working out, training]
    prompts: [a treadmill display in front of me, weights and exercise machines, a running track]
    also: [walking, cycling]
    moving: {running: 4, cycling: 2, transport: -2, airplane: -3}
    pulse: 0.7
  resting:
    words: [rest, resting, rested, relax*, sleep*, slept, nap*, lying]
    prompts: [my legs stretched out on a sofa, a bed with pillows and a duvet, a sofa and armchairs in a quiet room]
    also: [watching tv, reading, using a phone]
    at: {home: 0.5, work: -2, away: -0.5}
  playing games:
    words: [game*, gaming, playstation, xbox]
    prompts: [my hands holding a game controller, a board game on a table]
    also: [watching tv, socialising, using a computer]
  gardening:
    words: [gardening, mowing, planting]
    prompts: [my hands in garden soil with plants, a lawn mower on grass]
  repairing:
    words: [assembl*, repair*, diy, fixing]
    prompts: [my hands using a screwdriver, flat-pack furniture parts and tools on the floor]
  listening to music:
    words: [listen* music, listening]
    prompts: [a music player on a screen]
    also: [working, walking, driving, using a computer, using a phone, resting, exercising]
    moving: {}
    music: 8

settings:
  kitchen:
    words: [kitchen*]
    prompts: [a kitchen, a kitchen counter with a sink and cupboards]
  living room:
    words: [living room*, livingroom, lounge, sitting room*, sofa, couch]
    prompts: [a living room, a sofa and a coffee table in a home]
    at: {work: -2, away: -1}
  bedroom:
    words: [bedroom*, bed]
    prompts: [a bedroom, a bed with pillows]
    at: {work: -3}
  dining room:
    words: [dining room*, dining table]
    prompts: [a dining table in a home]
    also: [kitchen, living room]
  bathroom:
    words: [bathroom*, toilet*, restroom*]
    prompts: [a bathroom with a washbasin and tiles]
  office:
    words: [office*, desk]
    prompts: [an office, a desk with a computer monitor, an open-plan office with cubicles]
    also: [meeting room]
    at: {work: 0.7, home: -1.5, away: -0.7}
  meeting room:
    words: [meeting room*, conference room*, boardroom*]
    prompts: [a meeting room with a long table]
    also: [office]
    at: {home: -3}
  classroom:
    words: [classroom*, class, lecture hall*, lecture theat*, auditorium, school]
    prompts: [a classroom with rows of desks, a lecture theatre]
    at: {home: -3}
  corridor:
    words: [corridor*, hallway*, lobby, elevator*, lift]
    prompts: [a corridor with doors, the lobby of a building]
  stairs:
    words: [stair*, steps, escalator*]
    prompts: [a flight of stairs]
  cafe:
    words: [cafe*, coffee shop*, coffeehouse, starbucks, costa, canteen, cafeteria]
    prompts: [the inside of a coffee shop, a cafe counter with a coffee machine, a cafe table with cups]
    also: [restaurant]
    at: {home: -3, work: -1, away: 0.5}
  restaurant:
    words: [restaurant*, diner, bistro, fast food]
    prompts: [the inside of a restaurant, a restaurant table with menus and glasses]
    also: [cafe, bar]
    at: {home: -3, work: -2, away: 0.5}
  bar:
    words: [bar, bars, pub, pubs, nightclub*]
    prompts: [a pub with beer taps, a dim bar with bottles on shelves]
    also: [restaurant]
    at: {home: -3, work: -3, away: 0.5}
  grocery shop:
    words: [grocer*, supermarket*, market*, food shop*, convenience store*]
    prompts: [a supermarket aisle, shelves of food in a grocery shop, fruit and vegetables for sale]
    also: [shop]
    at: {home: -3, work: -2, away: 0.5}
  shop:
    words: [shop, shops, store, stores, mall*, shopping cent*, retail]
    prompts: [the inside of a shop, a clothes shop, a shopping mall, goods on display for sale, a shop front]
    any: [grocery shop]
    at: {home: -3, work: -2, away: 0.5}
  car:
    words: [car, cars]
    prompts: [the inside of a car, a steering wheel and windscreen]
    also: [road]
    at: {home: -2, work: -2}
    moving: {transport: 1.5, walking: -2, running: -3, airplane: -3}
  bus or train:
    words: [carriage]
    prompts: [the inside of a bus, the inside of a train]
    moving: {transport: 1}
  airplane:
    words: [airplane*, aeroplane*, plane, aircraft]
    prompts: [an airplane cabin]
    moving: {airplane: 4}
  airport:
    words: [airport*, terminal]
    prompts: [an airport terminal with gates and signs]
    at: {home: -4, work: -4}
  station:
    words: [station*, platform*, bus stop*]
    prompts: [a railway station platform, a bus stop]
    at: {home: -4, work: -4}
  road:
    words: [road*, highway*, motorway*, freeway*, traffic]
    prompts: [a highway, a road with lane markings and cars]
    also: [car]
    at: {home: -2, work: -2}
    moving: {transport: 0.7}
  street:
    words: [street*, city, town, downtown, urban, pavement*, sidewalk*]
    prompts: [a city street, buildings and shop fronts along a pavement, tall buildings in a city]
    also: [neighbourhood]
    at: {home: -2, work: -1}
    moving: {airplane: -3}
  neighbourhood:
    words: [suburb*, neighbo*, residential, houses]
    prompts: [houses with front gardens in a suburb]
    also: [street, garden]
    moving: {airplane: -3}
  car park:
    words: [car park*, parking]
    prompts: [a car park with parked cars]
    moving: {airplane: -3}
  park:
    words: [park, parks, campus]
    prompts: [a park with lawns and trees]
    also: [garden, forest, countryside]
    moving: {transport: -1.5, airplane: -3}
  garden:
    words: [garden, gardens, backyard, yard]
    prompts: [the back garden of a house]
    also: [park, neighbourhood]
  forest:
    words: [forest*, woods, woodland*, trees]
    prompts: [a forest]
    also: [park]
    at: {home: -2, work: -2}
    moving: {airplane: -3}
  countryside:
    words: [countryside, open country, country, field*, rural, farm*]
    prompts: [open countryside with fields]
    at: {home: -2, work: -2}
    moving: {airplane: -3}
  mountains:
    words: [mountain*, hill*]
    prompts: [mountains]
    at: {home: -2, work: -2}
    moving: {}
  coast:
    words: [coast*, beach*, sea, seaside, ocean, shore*, lake*, river*, harbo*]
    prompts: [a beach and the sea, a lake or river bank]
    at: {home: -2, work: -2}
    moving: {airplane: -3}
  church:
    words: [church*, cathedral*, chapel*, mass, worship, praying]
    prompts: [the inside of a church with pews, the outside of a church]
    at: {home: -4, work: -4}
  graveyard:
    words: [graveyard*, cemeter*, grave, graves]
    prompts: [headstones in a graveyard]
    at: {home: -4, work: -4}
  hotel:
    words: [hotel*]
    prompts: [a hotel room, a hotel reception desk]
    also: [bedroom, corridor]
    at: {home: -4, work: -4}
  gym:
    words: [gym*, fitness, stadium]
    prompts: [a gym or sports hall]
  clinic:
    words: [hospital*, clinic*, doctor*, dentist*, pharmac*]
    prompts: [a hospital or a doctor's surgery]
    at: {home: -4}
  library:
    words: [library, libraries, bookshop*, bookstore*]
    prompts: [a library with bookshelves]
  museum:
    words: [museum*, gallery, exhibition*]
    prompts: [a museum or exhibition hall]
    at: {home: -4}
  workshop:
    words: [factory, factories, industrial, workshop*, warehouse*, garage]
    prompts: [a factory or industrial site, a workshop with tools]

# Words that stand for several concepts, or only for a place or a time of day. `any` is used when the topic names
# nothing more exact of that kind.
umbrellas:
  commuting:
    words: [commut*]
    any: [driving, riding public transport, cycling]
  travelling:
    words: [travel*, journey*, transport*, trip]
    any: [driving, riding public transport, flying]
  vehicle:
    words: [vehicle*]
    any: [car, bus or train, airplane]
  home:
    words: [home, house]
    any: [kitchen, living room, bedroom, dining room, bathroom]
    at: {home: 1, work: -4, away: -4}
  work:
    words: [at work, workplace]
    any: [office, meeting room, classroom, corridor]
    at: {work: 1, home: -4, away: -2}
  public place:
    words: [public place*, public space*]
    any: [cafe, restaurant, bar, shop, grocery shop, street, park, station, airport, museum, library, church]
    at: {home: -4, work: -2}
  outdoors:
    words: [outside, outdoor*, open space*, open air]
    any: [street, neighbourhood, road, car park, park, garden, forest, countryside, mountains, coast, graveyard]
  nature:
    words: [nature]
    any: [park, forest, countryside, mountains, coast]
  abroad:
    words: [abroad, foreign, foreign country, overseas, another country]
    at: {abroad: 3, home: -5, work: -5, away: -2}
  breakfast: {words: [breakfast], hours: "04:00 to 11:00"}
  lunch: {words: [lunch*], hours: "11:00 to 15:30"}
  dinner: {words: [dinner*, supper], hours: "16:30 to 24:00"}

# Pictures that show nothing. They keep their time, but say little.
useless: [a blank ceiling with a lamp, a plain wall, a lens covered by clothing, complete darkness, nothing but motion blur]
